"""The list of streams by status, and a stream's history."""

import sqlite3
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest
import sqlalchemy as sa

from acclimate.models.schemas.identity import StreamKey
from acclimate.service.store import history, schema, streams
from acclimate.service.store.database import open_database
from tests.helpers import codes, eventually, metric

pytestmark = pytest.mark.filterwarnings("ignore:.*no more than by chance")


def test_streams_are_searched_sorted_and_counted_by_the_server(serve, store, digits, shifted):
    familiar = list(np.random.default_rng(0).permutation(sorted((digits / "upright").glob("*/*.png"))))[:64]
    with serve(store=store) as client:
        for name, wrong in (("a fine", 0), ("bad 50%", 45), ("worse_É", 64)):
            (stream := client.stream(name)).configure(method="frozen")
            answers = stream.predict(familiar)
            truths = ("new" if i < wrong else answer.label for i, answer in enumerate(answers))
            client.label({"id": a.id, "true_label": t, "new_class": True} for a, t in zip(answers, truths, strict=True))
        for name in ("c new", "d new"):
            client.stream(name).configure()

        found, query = [], {"sort": "status", "limit": 2}
        while query.get("after", "") is not None:
            page = client.http.get("/v1/streams", params=query).json()
            found, query["after"] = found + [(s["name"], s["status"]["level"]) for s in page["streams"]], page["next"]
            assert page["counts"] == {"ok": 1, "unknown": 2, "watch": 0, "trouble": 2}
        assert found[:3] == [("worse_É", "trouble"), ("bad 50%", "trouble"), ("c new", "unknown")]
        assert found[3:] == [("d new", "unknown"), ("a fine", "ok")]
        for search, names in {"%": ["bad 50%"], "_": ["worse_É"], " NEW ": ["c new", "d new"], "local": []}.items():
            assert [stream.name for stream in client.streams(search=search)] == names
        assert client.http.get("/v1/streams", params={"sort": "status", "after": "local/a"}).status_code == 422


def test_a_stream_that_fell_silent_before_a_restart_is_counted(serve, shifted, tmp_path):
    with serve() as client:
        for name in ("a", "quiet"):
            client.stream(name).predict(shifted[0])
    with closing(sqlite3.connect(tmp_path / "test.db")) as db, db:
        db.execute("UPDATE streams SET silent_at = silent_at - 7200 WHERE name = 'quiet'")
        db.execute(
            "UPDATE progress SET vitals = json_set(vitals, '$.pulse.last', ?) WHERE stream_id = 2", [time.time() - 7200]
        )
    with serve() as client:
        assert [(s.name, codes(s)) for s in client.streams(sort="status")] == [("quiet", {"silent"}), ("a", set())]
        eventually(lambda: metric(client.http, "acclimate_streams_silent") == 1)


def test_a_history_lasts_across_a_restart_and_goes_with_its_stream(serve, store, shifted):
    with serve(store=store, kill=True) as client:
        (stream := client.stream("a")).configure(mode="shadow")
        stream.predict(shifted[:40])
        for _ in range(2):
            stream.configure(mode="live")
        stream.reset()
        stream.predict(shifted[:3])
        before = client.http.get("/v1/streams/a/history").json()
    assert [(event["kind"], event["detail"]) for event in before["events"]] == [
        ("settings", {"mode": "shadow"}),
        ("settings", {"mode": "live"}),
        ("reset", {}),
    ]
    assert before["points"][-1]["images"] == 43
    with serve(store=store) as client:
        assert client.http.get("/v1/streams/a/history").json() == before
        client.stream("a").delete()
        assert client.http.get("/v1/streams/a/history").status_code == 404
        client.stream("a").configure()
        assert client.http.get("/v1/streams/a/history").json()["events"] == []


def test_a_history_thins_with_age_and_is_bounded():
    end, last = 800 * 86_400, 0
    moments = np.concatenate([np.arange(0, end - 86_400, 7200), np.arange(end - 86_400, end - 3600, 30)])
    with ExitStack() as stack, open_database("none", stack).begin() as db:
        own = streams.claim(db, StreamKey("local", "a"), "model", {"settings": {}}, 1).claim.stream_id
        for now in [*moments.tolist(), *range(end - 3600, end + 1)]:
            if point := history.point({"images": now}, now, last):
                history.add_history(db, own, [point])
                last = now
        for number in range(150):
            history.add_history(db, own, [{"time": number, "kind": "reset", "expires": None, "detail": {}}])
        found = history.of_stream(db, own, {}, None)
        assert db.scalar(sa.select(sa.func.count()).select_from(schema.history)) < 800
    ages = end - np.array([point.images for point in found.points])
    assert 360 * 86_400 < ages.max() <= 365 * 86_400 and (ages < 600).sum() == 120
    assert [event.time.timestamp() for event in found.events] == list(range(50, 150))
