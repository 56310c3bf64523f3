"""The store of each format, by name, so that a worker imports only the one that it reads."""

BUILT_IN = {
    "containers": "per_frame.store:PerFrameStore",
    "packed": "packed.store:PackedStore",
    "frames": "frame_folders.store:FrameFolderStore",
    "video": "video:VideoStore",
    "lerobot": "lerobot.store:LeRobotStore",
    "hdf5": "hdf5.store:Hdf5Store",
    "zarr": "zarr.store:ZarrStore",
}
