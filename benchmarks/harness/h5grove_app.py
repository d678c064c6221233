"""h5grove's own router, over the HDF5 files in the working folder."""

from fastapi import FastAPI
from h5grove.fastapi_utils import router, settings

settings.base_dir = "."
app = FastAPI()
app.include_router(router)
