"""Other tools' formats, beside torch's DataLoader over each format's own library.

Each module has `write(root, layout, episodes)`, and `Peer`, a data set as a careful user writes it.
"""
