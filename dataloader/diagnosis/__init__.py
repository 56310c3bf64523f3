"""What would make a SeqDataLoader faster.

advice      the changes that apply, with gains estimated from where its time went
pools       what a pooled shuffle needs of the cache
timing      runs a loader on its own, and reports its rate
twins       keeps its arguments, from which others like it are made
trials      runs it with each change, and so measures the gains
"""
