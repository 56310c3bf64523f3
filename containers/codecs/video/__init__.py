"""Video through PyAV. Frames are numbered in the order of their time stamps."""

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".mpg", ".h264")
