"""The frame cache: one, in shared memory, planned by the parent from the known order.

    shelf       the rows that hold one cache node's items, or one group of its keys
    items       how an item that a function made lies in its row
    plan        which frame is in which row, and what to give up for what
    forecast    which frames the coming steps need
    read_ahead  where frames are decoded in groups, which of them to fill together
    planner     the parent's side: turns a step into rows to fill and rows to read
    claim       one job's hold on those rows
    sizing      how many rows a budget gives each shelf
    shares      how the sources of a mixture share one budget
    filling     cuts the rows to fill into tasks
    device      the rows on a torch device, if they lie there; staging takes frames to them

A row is pinned from the moment a step is planned until that step is done, and is read only once
its fill is acknowledged. A frame without a sound row is simply decoded where it is needed.
"""
