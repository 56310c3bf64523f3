import nbformat
from nbclient import NotebookClient


def test_classes_and_errors_from_a_notebooks_cells_reach_workers_and_back(data, tmp_path):
    cells = [
        "class Odd(Exception): pass\n"
        "class Scale:\n"
        "    def __call__(self, window, rng):\n"
        "        if window.id[0] == 4012: raise Odd('last')\n"
        "        return {'x': window.id * factor}\n"
        "factor = 2",
        "from dataloader import SeqDataLoader\n"
        f"loader = SeqDataLoader({str(data)!r}, 2, shuffle=False, transform=Scale())",
        "print(next(iter(loader)).x.tolist())",
        "try: list(loader)\nexcept Odd as error: print(error)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    client = NotebookClient(notebook, timeout=120)
    client.km = client.create_kernel_manager()
    client.km.transport, client.km.ip = "ipc", str(tmp_path / "kernel")
    client.execute(cleanup_kc=True)
    first, last = (cell.outputs[0].text for cell in notebook.cells[2:])
    assert first == "[[2], [4]]\n" and "sequence 4, frame 11" in last
