"""Says where a job failed and why. It runs in the driver."""

import re
import traceback
from pathlib import Path
from typing import Any

from pilake.errors import PilakeError

_PASSING = re.compile(
    "ConnectException|SocketTimeout|UnknownHost|Unable to execute HTTP|error sending request"
    "|All masters are unresponsive|ExecutorLostFailure|Master removed"
)
_UNKNOWN_NAME = re.compile(r"\[UNRESOLVED_|\[TABLE_OR_VIEW_NOT_FOUND|\[AMBIGUOUS_REFERENCE|cannot resolve attribute")
_ERROR_NAME = re.compile(r"\[[A-Z]+_[A-Z_.]+\]|\b[\w.]*[A-Z]\w+(?:Exception|Error)\b")
# Spark follows its message with a query plan and with Java's stack, neither of which helps a job's author.
_NOISE = re.compile(r"(?s)(?<=SQLSTATE: \w{5});.*|\n(?:JVM|Driver) stacktrace:.*|\n\tat [^\n]*|\n\t\.\.\. \d+ more")


def verdict_on(error: BaseException, job: Path, *, personal: bool, line: int | None = None) -> dict[str, Any]:
    """`line` is blamed for an error that names none, as when a DataFrame fails after its function has returned."""
    kind, text = type(error).__name__, str(error)
    if isinstance(error, PilakeError):
        said = text
    elif not personal:
        said = ": ".join(filter(None, [kind, _NOISE.sub("", text).strip()]))
    elif _is_about_the_code(error):
        said = ": ".join([kind, *text.splitlines()[:1]])
    else:
        names = list(dict.fromkeys([kind, *_ERROR_NAME.findall(text)]))[:6]
        said = f"{' '.join(names)} (the message is not shown: it may hold personal data)."
    transient = error.retryable if isinstance(error, PilakeError) else bool(_PASSING.search(text))
    return {"error": f"{_place(error, job, line)}: {said}", "transient": transient}


def _is_about_the_code(error: BaseException) -> bool:
    """Whether the first line of the message names only what the job's code names."""
    kind, text = type(error).__name__, str(error)
    if kind == "AnalysisException":
        return bool(_UNKNOWN_NAME.search(text.partition("\n")[0]))
    if isinstance(error, AttributeError):
        return "has no attribute" in text or "ATTRIBUTE_NOT_SUPPORTED]" in text
    return isinstance(error, NameError | ImportError) or (kind == "TypeError" and text.startswith("transform()"))


def _place(error: BaseException, job: Path, line: int | None) -> str:
    """Spark computes lazily, so a line that its message names is nearer to the fault than the one that was running."""
    folder = re.escape(str(job.parent))
    named = re.findall(rf'{folder}[/\\]([^\n":]+\.py)(?::|", line )(\d+)', str(error))
    running = [
        (Path(frame.filename).relative_to(job.parent).as_posix(), frame.lineno)
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).is_relative_to(job.parent)
    ]
    places = [(job.name, line), *running, *named]
    return "spark_jobs/" + ":".join(map(str, filter(None, places[-1])))
