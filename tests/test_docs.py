import re

import pytest

from tests.support import ROOT, run_script

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLES.search(page.read_text())],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_run_as_one_script(page, demo_data, tmp_path):
    (tmp_path / "demo-data").symlink_to(demo_data)
    code = "\n".join(EXAMPLES.findall(page.read_text()))
    (tmp_path / "page.py").write_text(f"{code}\nprint('reached the end')")
    assert run_script("page.py", cwd=tmp_path).endswith("reached the end\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_guarantees_name_tests_that_exist():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text()))
    source = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert named and named - set(re.findall(r"def (test_\w+)", source)) == set()
