"""Tests each of P1's Fourrooms claims over the settings that P1 leaves unstated.

Every setting runs on the screening seeds. The figures that are reported come from other seeds: for the
library's defaults, and for the setting that the screening found most favourable to each claim.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import hrl_jax as hrl
from hrl_jax.analysis import statistics

UNSTATED: dict[str, list[Any]] = {
    "epsilon": [0.01, 0.1, 0.3],
    "temperature": [0.001, 0.01, 0.1, 1.0],
    "baseline": [True, False],
    "greedy": [True, False],
    "env.max_steps": [200, 1000],
}
LENGTHS = [1000, 2000]
STAGE = {"framework.stage_episodes": 500}  # P1's, at either length
DEFAULTS = {
    "epsilon": 0.1,
    "temperature": 0.01,
    "baseline": True,
    "greedy": True,
    "env.max_steps": 1000,
    "episodes": 1000,
}
DEPLOYED = {"baseline": "sme", "esif": "me", "psif-2s": "me", "psif-1s": "me"}
# Options, the framework said to be better, the one that it is compared with, and the least saving claimed.
CLAIMS = [
    (4, "esif", "baseline", 0.0),
    (8, "esif", "baseline", 0.0),
    (4, "psif-2s", "esif", 0.5),
    (8, "psif-2s", "esif", 0.3),
    (4, "psif-1s", "esif", 0.0),
    (8, "psif-1s", "esif", 0.0),
    (4, "psif-1s", "psif-2s", 0.0),
    (8, "psif-1s", "psif-2s", 0.0),
]
# Each flat learner gets as many settings to be chosen from as option-critic has at one cap and length.
FLAT: dict[str, dict[str, list[Any]]] = {
    "actor-critic": {
        "temperature": UNSTATED["temperature"],
        "critic_rate": [0.02, 0.05, 0.1, 0.25, 0.5, 0.8],
        "greedy": [True, False],
    },
    "q-learning": {
        "epsilon": [0.0, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 1.0],
        "critic_rate": [0.02, 0.05, 0.1, 0.25, 0.5, 0.8],
    },
}


def deployed_steps(runs: hrl.Runs) -> xr.DataArray:
    steps = runs.evals["steps"].load()
    return xr.concat(
        [steps.sel(framework=name, mode=mode).drop_vars("mode") for name, mode in DEPLOYED.items()], "framework"
    )


def saving(better: Any, other: Any, axis: Any = -1) -> Any:
    return 1 - better.mean(axis) / other.mean(axis)


def savings_gap(better_4: Any, other_4: Any, better_8: Any, other_8: Any, axis: Any = -1) -> Any:
    """A loss counts as no saving."""
    return np.maximum(saving(better_4, other_4, axis), 0) - np.maximum(saving(better_8, other_8, axis), 0)


def changes(setting: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in setting.items() if DEFAULTS.get(key) != value) or "defaults"


class Study:
    def __init__(self, screening: int, reporting: int, folder: Path) -> None:
        self.screening, self.reporting = range(screening), range(10_000, 10_000 + reporting)
        self.methods: dict[str, list[Any]] = {"num_options": [4, 8], "framework": list(DEPLOYED)}
        self.confirmed: dict[str, xr.DataArray] = {}
        runs = hrl.sweep(
            "option-critic",
            "fourrooms",
            grid=self.methods | UNSTATED,
            settings=STAGE,
            seeds=self.screening,
            episodes=LENGTHS[-1],
            evals=len(LENGTHS),
            records=False,
            out=folder,
            progress=True,
        )
        self.screened = deployed_steps(runs).rename(eval="episodes").assign_coords(episodes=LENGTHS)

    def confirm(self, setting: dict[str, Any]) -> xr.DataArray:
        if changes(setting) not in self.confirmed:
            fields = {key: setting[key] for key in UNSTATED}
            runs = hrl.sweep(
                "option-critic",
                "fourrooms",
                grid=self.methods,
                settings=fields | STAGE,
                seeds=self.reporting,
                episodes=setting["episodes"],
                evals=1,
                records=False,
            )
            steps = deployed_steps(runs).assign_coords(frames=runs.evals["frames"].mean("seed"))
            self.confirmed[changes(setting)] = steps.isel(eval=0)
        return self.confirmed[changes(setting)]

    def claim(self, name: str, sides: list[tuple[int, str]], statistic: Any, least: float) -> dict[str, Any]:
        def samples(steps: xr.DataArray) -> list[xr.DataArray]:
            return [steps.sel(num_options=options, framework=framework, drop=True) for options, framework in sides]

        def measured(setting: dict[str, Any]) -> str:
            steps = samples(self.confirm(setting))
            value, low, high = statistics.Bootstrap().interval(statistic, *steps, paired=True)
            return f"{value:.1%} ({low:.1%} to {high:.1%}); " + " against ".join(
                f"{side.mean():.1f}" for side in steps[:2]
            )

        screened = statistic(*samples(self.screened), "seed").to_series()
        favourable = dict(zip(screened.index.names, screened.idxmax(), strict=True))
        return {
            "claim": name,
            "with the defaults": measured(DEFAULTS),
            "settings where it holds": f"{(screened > least).sum()} of {len(screened)}",
            "most favourable setting": changes(favourable),
            "there": measured(favourable),
        }

    def claims(self) -> pd.DataFrame:
        rows = [
            self.claim(
                f"{better} saves{f' over {least:.0%} of' if least else ''} steps against {other}, {options} options",
                [(options, better), (options, other)],
                saving,
                least,
            )
            for options, better, other, least in CLAIMS
        ]
        sides = [(options, framework) for options in (4, 8) for framework in ("psif-2s", "esif")]
        rows.append(self.claim("psif-2s saves more with 4 options than with 8", sides, savings_gap, 0))
        return pd.DataFrame(rows).set_index("claim")

    def best(self) -> pd.DataFrame:
        """With P1's 1,000 episodes, and a cap that does not hide long episodes."""
        fixed, chosen = {"env.max_steps": 1000, "episodes": 1000}, {}
        for options in (4, 8):
            for framework in DEPLOYED:
                method = {"num_options": options, "framework": framework}
                means = self.screened.sel(fixed | method).mean("seed").to_series()
                setting = dict(zip(means.index.names, means.idxmin(), strict=True)) | fixed
                steps = self.confirm(setting).sel(method)
                chosen[f"{framework}, {options} options"] = setting, steps.values, steps["frames"].item()
        for learner, grid in FLAT.items():
            shared: dict[str, Any] = {"episodes": 1000, "evals": 1, "records": False}
            means = hrl.sweep(learner, "fourrooms", grid=grid, seeds=self.screening, **shared).scores().mean()
            setting = dict(zip(grid, means.idxmin(), strict=True))
            runs = hrl.sweep(learner, "fourrooms", settings=setting, seeds=self.reporting, **shared)
            chosen[learner] = setting, runs.evals["steps"].values[:, 0], runs.evals["frames"].mean().item()
        optimum, rows = hrl.exact.optimal_steps(hrl.envs.FourRooms()), []
        for name, (setting, scores, frames) in chosen.items():
            mean, low, high = statistics.estimate([scores])
            figures = {
                "steps": f"{mean:.2f} ({low:.2f} to {high:.2f})",
                "above the optimum": f"{mean / optimum - 1:.1%}",
            }
            rows.append({"method": name, "setting": changes(setting), **figures, "training frames": round(frames, -3)})
        return pd.DataFrame(rows).set_index("method")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--screening", type=int, default=64, help="seeds of every setting")
    parser.add_argument("--reporting", type=int, default=1000, help="seeds of the reported settings")
    parser.add_argument("--runs", type=Path, default=Path("runs/p1-claims"), help="the screening's run folder")
    parser.add_argument("--out", type=Path, default=Path("docs/results"), help="where the table of all settings goes")
    arguments = parser.parse_args()
    study = Study(arguments.screening, arguments.reporting, arguments.runs)
    arguments.out.mkdir(parents=True, exist_ok=True)
    means = study.screened.mean("seed", skipna=False).to_series().unstack("framework")[list(DEPLOYED)]
    (arguments.out / "p1-screening.csv").write_text(hrl.analysis.to_csv(means.astype(float).round(1)))
    print(hrl.analysis.to_markdown(study.claims()))
    print(hrl.analysis.to_markdown(study.best()))


if __name__ == "__main__":
    main()
