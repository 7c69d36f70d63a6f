import dataclasses
import inspect
import re
import runpy
import sys
import types

import pytest
from helpers import ROOT

import hrl_jax as hrl

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|toml)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.medium
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(read(page))], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    """A TOML block's first line names the file to save it as."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code in BLOCK.findall(read(page)):
        if language == "toml":
            (tmp_path / code.split()[1]).write_text(code, encoding="utf-8")
        else:
            exec(compile(code, page.name, "exec"), names)
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("script", "arguments", "written"),
    [
        ("papers/p1_figure5.py", "--seeds 2 --episodes 20 --out figure.png", "figure.png"),
        ("studies/tensorboard_sweep.py", "logs --seeds 2", "logs/psif-1s/events*"),
    ],
)
@pytest.mark.slow
def test_a_script_runs_at_a_small_size(script, arguments, written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script, *arguments.split()])
    runpy.run_path(str(ROOT / "scripts" / script), run_name="__main__")
    assert next(tmp_path.glob(written)).stat().st_size > 500


RUNS = hrl.Runs, *hrl.Runs.__bases__


def test_the_reference_has_every_public_name():
    listed = set(re.findall(r"`(\w+)", read(ROOT / "docs/api.md")))
    assert (
        not {*hrl.__all__, *hrl.envs.__all__, *(name for cls in RUNS for name in vars(cls) if name[0] != "_")} - listed
    )
    assert not {*hrl.networks.__all__, *hrl.bonuses.__all__} - listed
    assert not {*hrl.parts.__all__} - set(re.findall(r"\w+", read(ROOT / "docs/parts.md")))


def public():
    """Every exported class and function, and the public methods that each class first defines."""
    packages = hrl, hrl.analysis, hrl.analysis.statistics, hrl.envs, hrl.exact, hrl.hierarchy, hrl.learners
    for package in (*packages, hrl.bonuses, hrl.networks, hrl.parts):
        for thing in (getattr(package, name) for name in package.__all__):
            if not callable(thing) or isinstance(thing, types.GenericAlias):
                continue
            yield thing
            for name, member in vars(thing).items() if isinstance(thing, type) else ():
                inherited = any(hasattr(base, name) for base in thing.__bases__)
                if name[0] != "_" and not inherited and isinstance(member, types.FunctionType | classmethod):
                    yield getattr(thing, name)
    yield from (member for cls in RUNS[1:] for name, member in vars(cls).items() if name[0] != "_")


def test_help_names_every_argument():
    def undocumented(thing):
        if dataclasses.is_dataclass(thing):
            names = [field.name for field in dataclasses.fields(thing)]
        else:
            bare = thing is hrl.Runs or (isinstance(thing, type) and issubclass(thing, Exception))
            names = [] if bare else [name for name in inspect.signature(thing).parameters if name != "self"]
        return [name for name in names if name not in re.findall(r"\w+", thing.__doc__ or "")] + ["all"] * (
            not thing.__doc__
        )

    assert {thing.__qualname__: missing for thing in public() if (missing := undocumented(thing))} == {}
