"""Removes the run's folder when its input ends, which happens even if cudawhy is killed."""

import os

if __name__ == "__main__":
    os.read(0, 1)
    if os.path.exists(folder := os.environ["SETTING"]):
        import shutil

        shutil.rmtree(folder, ignore_errors=True)
