import tomllib

from tests.helpers import ROOT


def test_every_source_folder_is_listed_as_a_package():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([package, *file.parent.relative_to(ROOT / folder).parts])
        for package, folder in setuptools["package-dir"].items()
        for file in (ROOT / folder).rglob("*.py")
    }
    assert found == set(setuptools["packages"])


def test_the_light_distribution_has_the_same_code_and_bounds():
    full, lite = (tomllib.loads((ROOT / folder / "pyproject.toml").read_text()) for folder in (".", "lite"))
    folders = {name: f"../{folder}" for name, folder in full["tool"]["setuptools"]["package-dir"].items()}
    assert lite["tool"]["setuptools"] == full["tool"]["setuptools"] | {"package-dir": folders}
    extras = lite["project"]["optional-dependencies"]
    assert extras.pop("bf16") == full["project"]["optional-dependencies"]["bf16"]
    needed = lite["project"]["dependencies"] + [bound for extra in extras.values() for bound in extra]
    assert needed == full["project"]["dependencies"][: len(needed)]
    assert (ROOT / "lite/LICENSE").read_text() == (ROOT / "LICENSE").read_text()
