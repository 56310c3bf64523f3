"""LeRobot v2.0, v2.1 and v3.0. Where the files and their description differ, the files count."""
