"""Candidates in an Optuna study, shared out among processes and machines through its storage.

A candidate is one choice of values. It gets a trial for each budget, and after each crash.
"""

import contextlib
import random
import socket
import time
from pathlib import Path
from typing import Any

import psutil

from containers.errors import import_extra

optuna = import_extra("optuna", "tune", "the tuner")
State = optuna.trial.TrialState


def open_study(name: str, storage: str | Path, space: Any, pruner: Any) -> Any:
    """`storage` is a database's URL, or a file."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    if "://" not in str(storage):
        from dataloader.training.tuning.journal import storage_in  # it imports Optuna

        storage = storage_in(Path(storage))
    options = {"direction": "minimize", "pruner": pruner, "load_if_exists": True}
    study = optuna.create_study(study_name=name, storage=storage, **options)
    if "space" not in study.user_attrs:
        study.set_user_attr("space", space)
    if study.user_attrs["space"] != space:
        raise ValueError(
            f"the study {name!r} searches {study.user_attrs['space']}; for other search leaves, "
            "choose another name"
        )
    return study


def _owner(pid: int | None = None) -> list[Any]:
    process = psutil.Process(pid)
    return [socket.gethostname(), process.pid, round(process.create_time() - psutil.boot_time())]


def _is_dead(owner: list[Any]) -> bool:
    """Only its own machine can tell."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return owner[0] == socket.gethostname() and (
            abs(_owner(owner[1])[2] - owner[2]) > 1
            or psutil.Process(owner[1]).status() == psutil.STATUS_ZOMBIE
        )
    return True


def _claimed(study: Any) -> list[tuple[dict[str, Any], Any]]:
    trials = study.get_trials(deepcopy=False)
    return [(each.user_attrs["claim"], each) for each in trials if each.user_attrs.get("claim")]


def trials_of(study: Any, candidate: int) -> list[Any]:
    """Those that got as far as choosing its values, the oldest first."""
    own = [trial for claim, trial in _claimed(study) if claim["candidate"] == candidate]
    return [trial for trial in own if "values" in trial.user_attrs]


def candidates_begun(study: Any) -> int:
    return max((claim["candidate"] + 1 for claim, _ in _claimed(study)), default=0)


def fail_the_dead(study: Any) -> int:
    count = 0
    for claim, trial in _claimed(study):
        if trial.state == State.RUNNING and _is_dead(claim["owner"]):
            with contextlib.suppress(ValueError, RuntimeError):  # another process was faster
                study.tell(trial.number, state=State.FAIL, skip_if_finished=True)
            count += 1
    return count


def _taken(study: Any, budget: str, run: str, but: int = -1) -> set[int]:
    """What failed is tried again only by a later run."""
    return {
        claim["candidate"]
        for claim, trial in _claimed(study)
        if trial.number != but
        and (
            trial.state in (State.RUNNING, State.PRUNED)
            or (trial.state == State.COMPLETE and claim["budget"] == budget)
            or claim["run"] == run
        )
    }


def claim(study: Any, count: int, budget: str, run: str) -> tuple[int, Any] | None:
    """The next candidate with a new trial. Whoever sees a rival's claim steps back."""
    trial = None
    while free := set(range(count)) - _taken(study, budget, run):
        trial = trial or study.ask()
        mine = {"candidate": min(free), "budget": budget, "run": run, "owner": _owner()}
        trial.set_user_attr("claim", mine)
        if min(free) not in _taken(study, budget, run, but=trial.number):
            return min(free), trial
        trial.set_user_attr("claim", None)
        time.sleep(random.SystemRandom().uniform(0, 0.2))
    if trial:
        study.tell(trial, state=State.FAIL)
    return None
