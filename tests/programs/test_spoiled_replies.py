"""Whatever a program replies, emlab gets an answer of the right form or one short message."""

import json
import sys

import numpy as np
import pytest

from emlab.backends.answers import WrongAnswer, checked
from emlab.backends.programs.program import Program, ProgramError
from emlab.backends.programs.watch import ProgramFault
from emlab.check.suite import suite
from tests.programs.spoiling import pick, spoil, spoil_bytes

# It replies to each request with the file of that name.
PARROT = """
import sys
for line in sys.stdin.buffer:
    sys.stdout.buffer.write(open(line.split(b'"')[3], "rb").read() + b"\\n")
    sys.stdout.flush()
"""
DESCRIPTION = {"protocol": 1, "operations": ["em"], "families": ["poisson"], "versions": {"a": "1"}}
DESCRIPTION |= {"precision": {"default": "float32"}, "sources": ["data"], "version": "1.0"}
NAMES = ["hmm/categorical/equal", "mixture/independent/one-column", "ends/poisson/any-state"]
NAMES += ["hmm/mixture/gaussian/full/equal", "lags/with-transition", "hmm/multinomial/equal"]
NAMES += ["mixture/inflated/beta", "membership/poisson", "regression/poisson/exposure"]
CASES = [case.of_rows([np.arange(4)]) for case in suite(tiers=["core"], pattern=NAMES)]


def parrot(folder):
    (folder / "describe").write_text(json.dumps(DESCRIPTION))
    (folder / "data").write_text("{}")
    return Program("parrot", [sys.executable, "-S", "-c", PARROT], folder)


def right_replies(case):
    model, k = case.model.to_dict(), case.model.n_states
    return {
        "log_likelihood": {"log_likelihood": -1.0},
        "posterior": {"posterior": [[1 / k] * k] * 4},
        "viterbi": {"path": [0] * 4},
        "sample": {"columns": case.x.reshape(4, -1).T.tolist()},
        "em": {"model": model, "reported": -1.0, "extras": {"a": 1}},
        "fit": {"model": model, "models": [model], "reported": [-1.0], "n_iter": 1},
    }


def answer(program, operation, case, line):
    (program.folder / operation).write_bytes(line)
    call = program.prepare(operation, case.model, case.x, case.lengths)
    return checked(operation, call.answer(), case.model, case.x)


def try_spoiled_reply(program, rng):
    case = pick(rng, CASES)
    operation, reply = pick(rng, list(right_replies(case).items()))
    if "model" in reply and rng.random() < 0.8:  # where most can go wrong
        reply["model"] = spoil(reply["model"], rng)
    else:
        reply = spoil(reply, rng)
    line = json.dumps(reply | {"seconds": 0} if isinstance(reply, dict) else reply).encode()
    if rng.random() < 0.05:
        line = spoil_bytes(line, rng).replace(b"\n", b"")
    try:
        answer(program, operation, case, line)
    except (WrongAnswer, ProgramFault) as error:
        assert len(str(error).encode()) < 600


def try_spoiled_description(folder, rng):
    program = parrot(folder)
    (folder / "describe").write_text(json.dumps(spoil(DESCRIPTION, rng)))
    try:
        program.load()
        program.sources()
    except ProgramFault as error:
        assert len(str(error).encode()) < 600
    except ValueError as error:
        assert "which does not exist" in str(error)
    finally:
        program.close()


@pytest.fixture
def program(tmp_path):
    with (program := parrot(tmp_path)).threads(1):
        yield program


def test_the_replies_are_taken_before_they_are_spoiled(program):
    for case in CASES:
        for operation, reply in right_replies(case).items():
            found = answer(program, operation, case, json.dumps(reply | {"seconds": 0}).encode())
            assert operation != "em" or found == case.model


def test_spoiled_replies(program):
    for seed in range(150):
        try_spoiled_reply(program, np.random.default_rng(seed))


def test_spoiled_descriptions(tmp_path):
    for seed in range(10):
        try_spoiled_description(tmp_path, np.random.default_rng(seed))


def test_a_source_that_no_file_could_be_named_does_not_exist(program):
    (program.folder / "describe").write_text(json.dumps(DESCRIPTION | {"sources": ["x" * 5000]}))
    with pytest.raises(ValueError, match="which does not exist"):
        program.sources()


@pytest.mark.parametrize(
    ("operation", "reply", "error", "words"),
    [
        ("viterbi", {"path": [10**400] * 4}, WrongAnswer, "the path should be one array"),
        ("posterior", {"posterior": [[{}]]}, WrongAnswer, "the posterior should be one array"),
        ("sample", {"columns": [[1], []]}, WrongAnswer, "lists of equally many numbers"),
        ("em", {"model": {"start": 1, "transition": 1}}, WrongAnswer, "model is not valid"),
        ("fit", {"model": {}, "n_iter": 10**400}, ProgramFault, "n_iter"),
        ("em", {"error": "half \ud800"}, ProgramError, r"^half \?$"),
    ],
)
def test_an_odd_reply_is_named(program, operation, reply, error, words):
    with pytest.raises(error, match=words):
        answer(program, operation, CASES[0], json.dumps(reply | {"seconds": 0}).encode())
