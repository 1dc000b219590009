"""What importing loads, which module may import which, and the demo."""

import ast
import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sklearn_noisyT

PACKAGE = Path(sklearn_noisyT.__file__).parent
# Each may import only from those before it. doc/contributing.rst has the same order.
LAYERS = [
    "exceptions",
    "_utils",
    "_stored",
    "_labels",
    "_inputs",
    "_features",
    "_consensus",
    "_scores",
    "_model",
    "nn",
    "_training",
    "_estimate",
    "_transition",
    "_classifier",
    "annotations",
    "metrics",
    "noise",
    "plot",
    "embedding",
    "_audit",
    "_cli",
    "__main__",
    "__init__",
]
ESTIMATORS = [getattr(sklearn_noisyT, name) for name in sklearn_noisyT.__all__[:5]]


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


@pytest.fixture(scope="module")
def imports():
    return list(read_imports())


def read_imports():
    """Yield each module's dotted name with that of each thing that it imports from the package."""
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                home = [*parts[: -node.level], *filter(None, [node.module])]
                for name in {alias.name for alias in node.names} - {"__version__"}:
                    yield ".".join(parts), ".".join([*home, name])


def test_no_module_imports_from_a_later_layer(imports):
    for module, imported in imports:
        if imported in [*sklearn_noisyT.__all__, "unpickle_estimator"]:
            continue  # which are taken from the package as any user would
        own_layer, other_layer = (LAYERS.index(name.split(".")[0]) for name in (module, imported))
        assert other_layer <= own_layer, (module, imported)


@pytest.mark.parametrize(
    ("part", "hidden"),
    [
        ("_model", "_scores"),
        ("_audit.readers", "_audit.writers"),
        ("_audit.writers", "_audit.readers"),
    ],
)
def test_parts_that_must_not_know_each_other(part, hidden, imports):
    imported = [name for module, name in imports if module.startswith(part)]
    assert imported
    assert not [name for name in imported if name.startswith(hidden)]


@pytest.mark.parametrize(
    "cls", [*ESTIMATORS, *(getattr(sklearn_noisyT.nn, name) for name in sklearn_noisyT.nn.__all__)]
)
def test_a_public_class_shows_its_source(cls):
    assert inspect.getsource(cls).startswith(f"class {cls.__name__}")


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_an_estimators_example_is_collected(cls):
    found = doctest.DocTestFinder().find(inspect.getmodule(cls))
    assert any(test.name.endswith(cls.__name__) and test.examples for test in found)


@pytest.mark.slow
def test_the_demo_recovers_its_matrix():
    printed = run("-m", "sklearn_noisyT", "demo").stdout
    assert float(re.search(r"Matrix error.*: (\S+)", printed)[1]) < 0.03


def test_the_readme_example_runs(capsys):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], {})
    assert float(capsys.readouterr().out.split()[-1]) > 0.9
