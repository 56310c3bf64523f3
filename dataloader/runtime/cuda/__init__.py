"""How batches get to a CUDA device.

locking     page-locks slots, and holds each until the copies from it are done
delivery    copies on a side stream, or a bundle of small steps on the loop's own
"""
