"""Which folder each job of a sweep trains in. Only a job with the same settings continues another's."""

import json
import math
import re
from pathlib import Path

from anigen.runtime.files import digest, locked, write_text
from anigen.runtime.settings import Values, flatten
from anigen.training import locations
from anigen.training.run import Run
from anigen.training.settings import BUDGETS

RECORDS = ".anigen-jobs"  # in the sweep's folder: for each job, the settings that it was asked for
# These change neither the model nor its scores.
_INCIDENTAL = re.compile(
    r"run|name|dry_run|rank_by|save_minutes|snapshot_kimg|keep_snapshots|previews|logger\..*"
    r"|data\.(cache_gb|workers)|trainer\.(?!precision).*"
)
_LONGEST_NAME = 200


def folder_for(values: Values, parent: Path, swept: str) -> Path:
    """`swept` names the job by the values that are swept. If another job has that name, what differs is added."""
    asked = _settings(values, parent)
    if values["dry_run"]:
        return parent / _name(asked, parent, swept)
    with locked(parent / RECORDS, wait=True):
        name = _name(asked, parent, swept)
        write_text(parent / RECORDS / f"{name}.json", json.dumps({"swept": swept, "settings": asked}))
    return parent / name


def safe_name(text: str) -> str:
    name = re.sub(r"[^\w.+-]+", "_", text.replace("'", "").replace("=", "-"))
    return name if len(name.encode()) <= _LONGEST_NAME else f"{name[:40]}_{digest(name)}"


def _settings(values: Values, parent: Path) -> Values:
    flat = flatten(locations.relative(values, parent))
    return {name: value for name, value in flat.items() if not _INCIDENTAL.fullmatch(name)}


def _name(asked: Values, parent: Path, swept: str) -> str:
    records = {path.stem: json.loads(path.read_bytes()) for path in sorted((parent / RECORDS).glob("*.json"))}
    jobs = {name: record["settings"] for name, record in records.items() if record["swept"] == swept}
    for job in jobs.values():
        if "early_stop" not in job and job.get("evaluate.count") == 0:  # recorded when 0 was the default
            job["evaluate.count"] = None if asked["evaluate.count"] is None else 0
    if swept not in jobs and (settled := Run(parent / swept).recorded()):  # it cannot tell what was left open
        settled = _settings(locations.relocated(settled, parent / swept), parent)
        jobs[swept] = {name: None if value is None else settled.get(name, value) for name, value in asked.items()}
        jobs[swept] |= {"resolution": asked["resolution"]}  # typed in another form; the run checks it
    differences = {name: _differences(asked, settings) for name, settings in jobs.items()}
    if continued := [name for name, differing in differences.items() if not differing]:
        return max(continued, key=lambda name: [jobs[name].get(budget) or 0 for budget in BUDGETS])
    if swept not in jobs:
        return swept
    name = safe_name(",".join([swept, *(f"{key}={Path(str(asked.get(key))).name}" for key in differences[swept][:3])]))
    return f"{name}_{digest(asked)[:8]}" if name in records or (parent / name).exists() else name


def _differences(asked: Values, job: Values) -> list[str]:
    """A larger budget extends a job. A smaller one is another job, since this one's scores would be too good."""
    differing = [name for name in {**asked, **job} if asked.get(name) != job.get(name)]
    budgeted = all(any(each.get(name) for name in BUDGETS) for each in (asked, job))
    extends = budgeted and all((asked.get(name) or math.inf) >= (job.get(name) or math.inf) for name in BUDGETS)
    return [name for name in differing if not (extends and name in BUDGETS)]
