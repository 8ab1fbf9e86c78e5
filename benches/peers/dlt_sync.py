"""dlt as a contender: merges the provider's people into `synced.people`, and prints the seconds taken."""

import os
import sys
import time

import dlt
from dlt.sources.rest_api import rest_api_source
from dlt.sources.rest_api.typing import RESTAPIConfig

SETTINGS = {
    # Several files, so that every core normalizes and loads.
    "DATA_WRITER__FILE_MAX_ITEMS": "100000",
    "DATA_WRITER__DISABLE_COMPRESSION": "true",
    "NORMALIZE__WORKERS": str(len(os.sched_getaffinity(0))),
}


def main(folder: str) -> None:
    os.environ.update(SETTINGS)
    config: RESTAPIConfig = {
        "client": {"base_url": os.environ["PROVIDER_URL"]},
        "resources": [
            {
                "name": "people",
                "primary_key": "id",
                "write_disposition": "merge",
                "endpoint": {
                    "path": "people",
                    "data_selector": "data",
                    "paginator": {"type": "page_number", "base_page": 1, "total_path": "pages"},
                },
            }
        ],
    }
    destination = dlt.destinations.postgres(os.environ["DATABASE_URL"])
    pipeline = dlt.pipeline("bench", pipelines_dir=folder, destination=destination, dataset_name="synced")
    source = rest_api_source(config)
    start = time.monotonic()
    # CSV is loaded with COPY. The default format is INSERT statements.
    pipeline.run(source, loader_file_format="csv")
    print(time.monotonic() - start)


if __name__ == "__main__":
    main(sys.argv[1])
