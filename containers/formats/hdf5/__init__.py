"""Episodes in HDF5: groups under `data` as robomimic has them, or a file each as ALOHA has."""
