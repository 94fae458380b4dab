"""Sheets that come long after their images, as people really keep them."""

from datetime import UTC, datetime

import pytest

import acclimate
from tests.processes import run
from tests.service.test_access import FILE, KEYS


@pytest.fixture
def label(tmp_path):
    def label(url, text, *options):
        (tmp_path / "late.csv").write_text(text)
        return run("label", tmp_path / "late.csv", "--url", url, *options)

    return label


def test_a_reused_file_name_is_told_and_a_time_reaches_the_earlier_image(serve, store, label, shifted):
    with serve(store=store) as client:
        stream, sheet = client.stream("cam"), "Camera;File;Species\ncam;IMG_1.JPG;one\n"
        stream.predict([shifted[0]] * 2, refs=["IMG_1.JPG"] * 2)
        between = datetime.now(UTC).isoformat()
        stream.predict([shifted[1]], refs=["IMG_1.JPG"])
        assert "again with --before" in label(client.url, sheet).stderr
        assert [past.true_label for past in client.predictions()] == [None, None, "one"]
        assert "again with --before" in label(client.url, sheet, "--before", "2999-01-01").stderr
        assert "not withdrawn: line 2" in label(client.url, sheet.replace("one", "four"), "--withdraw").stderr
        assert "the same --before" in label(client.url, sheet, "--withdraw").stderr
        assert "Give --before a later time" in label(client.url, sheet, "--before", "2020-01-01").stderr
        assert not label(client.url, sheet, "--before", between).stderr
        assert [past.true_label for past in client.predictions()] == [None, "one", None]
        assert "--before takes a date" in label(client.url, sheet, "--before", "May").stderr


@pytest.mark.parametrize(
    "sheet",
    [
        "File,Species\n{0}/DCIM/1.JPG,one",
        "Camera,File,Species\n{0},D:\\may\\{0}\\DCIM\\1.JPG,one",
        "Camera,File,Species\n{0},.\\DCIM\\1.JPG,one",
        "Camera,File,Species\n{0},./{0}/DCIM/1.JPG,one",
    ],
)
def test_a_path_is_found_from_its_camera_s_folder_on(sheet, client, url, label, shifted, tmp_path):
    client.stream(camera := tmp_path.name).predict(shifted[:1], refs=[f"{camera}/DCIM/1.JPG"])
    assert label(url, sheet.format(camera)).stdout.startswith("1 applied")
    assert client.stream(camera).describe().labels == 1


@pytest.mark.parametrize("ref", ["{}/DCIM/1.JPG", "DCIM/1.JPG"])
def test_folders_that_are_ignored_are_told(ref, client, url, label, shifted, tmp_path):
    client.stream(camera := tmp_path.name).predict(shifted[:1], refs=[ref := ref.format(camera)])
    sent = label(url, f"File,Species\njune/{camera}/DCIM/1.JPG,one", "--stream", camera)
    assert sent.stdout.startswith("1 applied") and f"june/{camera}/DCIM/1.JPG was taken as {ref}." in sent.stderr
    assert not label(url, "File,Species\nDCIM\\1.JPG,one", "--stream", camera).stderr


def test_no_spelling_is_guessed_against_the_sheet_or_the_options(client, url, label, shifted):
    client.stream("two months").predict(shifted[:1], refs=["two months/1.JPG"])
    sheet = "Camera,File,Species\ntwo months,may/two months/1.JPG,one\ntwo months,june/two months/1.JPG,four"
    assert label(url, sheet).stdout == "2 unknown_prediction\n"
    assert label(url, "File,Species\ntwo months/1.JPG,one", "--stream", "").stdout == "1 unknown_prediction\n"


def test_a_missing_prediction_is_told_with_what_the_server_has(client, url, label, shifted, name):
    assert "--retention-days" in label(url, "ref,label\n1.JPG,one", "--stream", name).stderr
    client.stream(name).predict(shifted[:1], refs=["DCIM/1.JPG"])
    assert f"'DCIM/1.JPG', in the stream {name!r}" in label(url, "ref,label\n1.JPG,one", "--stream", name).stderr


def test_a_new_class_that_may_be_a_typo_is_pointed_out(client, url, label, shifted, name):
    client.stream(name).predict(shifted[:2], refs=["a", "b"])
    sent = label(url, "ref,label\na,sevn\nb,nine", "--stream", name, "--new-class")
    assert "nine (1), sevn (1)" in sent.stdout and sent.stderr.count("much like") == sent.stderr.count("'seven'") == 1


def test_an_operator_reviews_and_labels_a_client_s_stream(serve, label, shifted, tmp_path):
    (tmp_path / "keys.toml").write_text(FILE)
    with serve("--api-keys", tmp_path / "keys.toml") as server:
        other, stream = (acclimate.Client(server.url, api_key=KEYS[name]).stream("gate") for name in ("south", "north"))
        other.predict(shifted[:1], refs=["south's"])
        stream.predict(shifted[:9], refs=list("abcdefghi"))
        key, whose = ["--api-key", KEYS["ops"]], ["--stream", "gate", "--owner", "north"]
        assert "with --owner" in run("review", "--url", server.url, *key, *whose[:2]).stderr
        assert len(run("review", "--url", server.url, "--count", 3, *key, *whose).stdout.splitlines()) == 2 + 3
        assert "'a', in the stream 'gate' of 'north'" in label(server.url, "ref,label\nz,one", *key, *whose).stderr
        assert "'a' belongs to 'north'" in label(server.url, "ref,label\na,one", *key, *whose[:2]).stderr
        assert "Check the names" in label(server.url, "ref,label\na,one", *key, *whose[:3], "nort").stderr
        assert label(server.url, "ref,label\na,one", *key, *whose).returncode == 0 and stream.describe().labels == 1
        assert (
            "'gate' of 'ops' has had no"
            in run("streams", "set", "gate", "mode=pinned", "--url", server.url, *key).stderr
        )
