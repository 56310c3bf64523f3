"""The native layout: one JSON container per frame, which names its images and array files.

listing finds the files; tables gives their values, from the index (parsing, columns, index_file)
or on access; file_keys learns which values name files, and references decodes those; store joins
it all.
"""
