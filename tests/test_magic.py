"""The extension in a terminal, where results are text. tests/browser has the same with widgets."""

import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import gradscope as gs

SETUP = """
%load_ext gradscope
import numpy as np, gradscope as gs
params = {"W": gs.tensor([0.0, 1.0], requires_grad=True)}
"""


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), colors="nocolor")
    shell.run = lambda cell: shell.run_cell(cell, store_history=True)
    shell.run(SETUP).raise_error()
    yield shell
    InteractiveShell.clear_instance()


def test_the_cell_magic_names_the_cell_line_and_parameter(shell, capsys):
    shell.run("%%gradscope\n\nh = params['W'] * params['W']\nnp.sum(np.sqrt(h)).backward()\n6 * 7").raise_error()
    printed, t = capsys.readouterr().out, shell.user_ns["_trace"]
    assert (t.node("h").file, t.node("h").line, t.node("W").op) == ("In[2]", 3, "leaf")
    assert "42" in printed
    assert "nan_gradient  In[2] line 4:  np.sum(np.sqrt(h)).backward()" in printed


def test_the_cell_magic_takes_params_and_shows_the_trace_when_the_cell_raises(shell, capsys):
    result = shell.run("%%gradscope {'weights': params['W']}\nh = params['W'] * 2\n1 / 0")
    assert isinstance(result.error_in_exec, ZeroDivisionError)
    assert shell.user_ns["_trace"].node("weights").id == 0
    assert "no backward pass" in capsys.readouterr().out


def test_a_traced_cells_traceback_shows_its_line_and_not_the_magics(shell, capsys):
    shell.run("%%gradscope\nquotient = 1 / 0")
    printed = capsys.readouterr().out
    assert "quotient" in printed and "magic.py" not in printed


def test_a_cell_with_no_tensors_says_how_to_wrap_them(shell):
    error = shell.run("%%gradscope\nx = np.ones(2) * 2").error_in_exec
    assert isinstance(error, gs.GradscopeError)
    assert "gs.tensor(W, requires_grad=True)" in str(error)


def test_the_line_magic_inspects_after_the_fact_and_leaves_grad_alone(shell):
    shell.run("loss = np.sum(params['W'] * 3)\nloss.backward()\nother = np.sum(params['W'] * 5)")
    for line, expected in (("%gradscope", 3), ("%gradscope other", 5), ("%gradscope loss", 3)):
        shell.run(line).raise_error()
        assert shell.user_ns["_trace"].gradient("W").tolist() == [expected] * 2
    assert shell.user_ns["params"]["W"].grad.tolist() == [3, 3]
    assert "takes a tensor" in str(shell.run("%gradscope params").error_in_exec)


def test_numpys_wrapping_of_a_refusal_is_undone_and_other_errors_show_as_usual(shell, capsys):
    shell.run("np.zeros(2)[0] = params['W'][0]")
    assert capsys.readouterr().out.strip().splitlines()[-1].startswith("GraphCutError")
    shell.run("int('x')")
    assert capsys.readouterr().out.strip().splitlines()[-1].startswith("ValueError")


def test_loading_twice_and_autoreload_change_nothing(shell, capsys):
    shell.run("%load_ext gradscope\n%reload_ext gradscope\n%load_ext autoreload\n%autoreload 2").raise_error()
    shell.run("%%gradscope\nnp.sum(params['W']).backward()").raise_error()
    assert capsys.readouterr().out.count("<TracerContext") == 1


def test_numpys_warnings_name_the_users_line_once_each(shell):
    cell = """
import warnings
shown = []
warnings.resetwarnings()
warnings.showwarning = lambda message, category, file, line, *rest: shown.append((str(message), line))
%reload_ext gradscope
for _ in range(2):
    np.log(params["W"])
    np.log(params["W"])
"""
    shell.run(cell.strip()).raise_error()
    assert shell.user_ns["shown"] == [("divide by zero encountered in log", line) for line in (7, 8)]


def test_a_top_level_await_is_refused_before_anything_runs_and_the_remedy_works(shell):
    body = ["import asyncio", "ran = await asyncio.sleep(0, 2)", "np.sum(params['W'] * ran).backward()"]
    error = shell.run("\n".join(["%%gradscope", *body])).error_in_exec
    assert isinstance(error, gs.GradscopeError) and "with gs.trace(params) as t" in str(error)
    assert "asyncio" not in shell.user_ns
    shell.run("\n    ".join(["with gs.trace(params) as t:", *body])).raise_error()
    assert shell.user_ns["t"].gradient("W").tolist() == [2, 2]


def test_the_magics_know_every_name_of_a_tied_parameter(shell):
    shell.run("%%gradscope\nparams['tied'] = params['W']\nnp.sum(params['W']).backward()").raise_error()
    assert shell.user_ns["_trace"].node("tied").name == "W"
