"""How a graph's items reach the training loop.

    loader      gives each iterator a stream of steps, from the position that epochs says
    schedule    position -> the items of each step
    pipeline    steps -> jobs (job) -> outcomes: plans the cache (cache/), leases slots
    pace        how many jobs are under way, and how finely each is cut into tasks
    dispatch    sends tasks, and hands on their replies; meter sums up the times
    pool        worker processes and their two pipes; replaces those that die (blame)
    tasks       what a worker does: fill cache rows, assemble items into a slot
    parcel      an item that is no batch, through its slot; tensors makes arrays of those for it
    delivery    slot -> NumPy arrays or tensors; cuda/ copies them to a GPU

The parent alone decides who writes where, and every task may be repeated. It starts no thread: it
hands out work whenever the loop asks for a batch, far enough ahead to last until the next time.
"""
