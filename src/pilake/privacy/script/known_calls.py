"""The modules and calls that matter to the guard, as patterns over their full dotted names."""

import re

OTHER_DATA_LIBRARY = re.compile(
    r"(polars|duckdb|pyspark|dask|modin|vaex|ibis|datatable|petl|subprocess|pandas\.io\.\w+s)\b"
)
RUNS_UNSEEN_CODE = re.compile(
    r"exec|eval|os\.(system|popen|exec\w+|spawn\w+|fork)|runpy\.\w+|importlib\.reload|pandas\.HDFStore|joblib\.Parallel"
)
CHOOSES_START_METHOD = re.compile(r"multiprocessing\.(get_context|set_start_method)")
STARTS_WORKERS = re.compile(r"multiprocessing\.(Pool|Process|pool\.Pool)|.*\.ProcessPoolExecutor")
PANDAS_READER = re.compile(r"pandas\.(.*\.)?(read_\w+|ExcelFile)")
BUILDS_FRAME = re.compile(r"pandas\.(DataFrame(\.from_records|\.from_dict)?|json_normalize)|.*\.to_pandas")
# What these return may be the dataset, or only the script's settings.
PARSES_DOCUMENT = re.compile(r"(json|orjson|ujson|simplejson|pickle|joblib)\.loads?|yaml\.\w*load|.*\.json")
READS_ROWS = re.compile(
    r"csv\.(reader|DictReader)|.*\.fetch(all|many)|numpy\.(loadtxt|genfromtxt|fromfile)|fastparquet\.ParquetFile"
    r"|pyarrow\..*(read_\w+|ParquetFile|ParquetDataset|dataset|open_\w+)"
)
RETURNS_CURSOR = re.compile(r".*\.(find|execute|iter_rows|get_all_records)")
OPENS_FILE = re.compile(r"(.*\.)?open|.*\.(read_text|read_bytes|ZipFile)")
COPIES_FILE = re.compile(r"shutil\.copy\w*")
# These look at a file's content, and return no row of it.
INSPECTS_FILE = re.compile(r".*\.sniff|(c?chardet|charset_normalizer)\.detect|hashlib\.file_digest")
# These open a file, and show the script none of it.
OPENS_UNSEEN = re.compile(r"shutil\.move|pandas\.ExcelWriter")
