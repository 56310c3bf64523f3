"""`Writer`: the part of recording that is the same for every format."""
