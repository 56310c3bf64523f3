"""The native layout: one JSON container per frame, which names its images and array files.

listing finds the files; tables gives their values, from the index (parsing, columns, index_file)
or on access; references decodes the files that values name; store joins these.
"""
