"""The nodes of a Dataset: immutable, and unaware of processes, cache rows and batch slots.

A node answers a request for positions by asking its children for other positions (`locate`), and
may apply one function to what comes back. `Reader` makes every such call.
"""
