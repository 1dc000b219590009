"""What importing loads, which module may import which, and the demo."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import sklearn_noisyT

PACKAGE = Path(sklearn_noisyT.__file__).parent
LAYERS = [
    {"exceptions", "_checks"},
    {
        "_backend",
        "_algebra",
        "_parallel",
        "_copies",
        "_geometry",
        "_neighbors",
        "_hoc",
        "_linear",
        "_scaling",
        "_row_noise",
    },
    {"nn", "_layers", "_training"},
    {"_state", "_base", "_hoc_estimator", "_manifold_estimator", "_classifier"},
    {
        "annotations",
        "noise",
        "metrics",
        "plot",
        "embedding",
        "_audit",
        "_cli",
        "__init__",
        "__main__",
    },
]


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_a_fit_on_numpy_loads_no_heavy_library():
    script = (
        "import sys, sklearn.datasets as d, sklearn_noisyT as t\n"
        "t.metrics, t.noise, t.annotations\n"
        "t.HOCTransitionEstimator().fit(*d.load_iris(return_X_y=True))\n"
        "t.NoiseCorrectedClassifier().fit(*d.load_iris(return_X_y=True))\n"
        "print({'torch', 'numba', 'matplotlib', 'dask'} & set(sys.modules))"
    )
    assert run("-c", script).stdout.strip() == "set()"


def test_no_module_imports_from_a_later_layer():
    layer_of = {name: index for index, names in enumerate(LAYERS) for name in names}
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                names = [node.module] if node.module else [alias.name for alias in node.names]
                for name in set(names) - {"__version__"}:
                    assert layer_of[name.split(".")[0]] <= layer_of[parts[0]], (path, name)


def test_the_demo_recovers_its_matrix():
    printed = run("-m", "sklearn_noisyT", "demo").stdout
    assert float(re.search(r"Matrix error.*: (\S+)", printed)[1]) < 0.03


def test_the_readme_example_runs(capsys):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], {})
    assert float(capsys.readouterr().out.split()[-1]) > 0.9
