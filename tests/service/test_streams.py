import asyncio
import gc
import io
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from acclimate import AcclimateError
from acclimate.models.schemas.identity import UNNAMED, OwnerScope, StreamKey
from acclimate.models.schemas.stream_settings import StreamSettings
from acclimate.models.streams.stream import Stream
from acclimate.service.engine.uploads import PredictRequest, Upload
from acclimate.service.operations.lists import ListPredictions
from acclimate.service.operations.predict import Predict
from acclimate.service.operations.streams import Reset
from acclimate.service.store.predictions import Wanted
from tests.helpers import assert_same_answers, host_for, metric, table


def test_one_stream_s_learning_leaves_another_s_answers_unchanged(client, model, shifted, name):
    watched, other = client.stream(name), client.stream(f"{name} too")
    other.configure(method="retrain-heads", rate=0.5)
    with ThreadPoolExecutor() as pool:
        wild = pool.submit(lambda: [other.predict(file)[0] for file in shifted[150:350]])
        answers = [answer for start in range(0, 147, 7) for answer in watched.predict(shifted[start : start + 7])]
    assert any(answer.label != answer.frozen_label for answer in wild.result())
    assert answers[-1].adapted
    assert_same_answers(answers, model.stream().predict(shifted[:147]))
    assert_same_answers(client.predict(shifted[:20]), model.predict(shifted[:20]))


def test_a_bad_image_refuses_its_request_whole_and_changes_no_stream(client, shifted, name):
    stream = client.stream(name)
    with pytest.raises(AcclimateError, match=r"image 1 \(b.png\)"):
        stream.predict([shifted[0], b"broken"], refs=["a.png", "b.png"])
    with pytest.raises(AcclimateError, match="no stream"):
        stream.describe()


def test_settings_change_one_by_one_and_outlast_a_reset(client, model, shifted, name):
    stream = client.stream(name)
    stream.configure(method="retrain-heads", batch=8)
    report = stream.configure(selection="l2sm", gamma=float("inf"))
    assert (report.method, report.batch, report.selection, report.gamma) == ("retrain-heads", 8, "l2sm", float("inf"))
    expected = model.stream(method="retrain-heads", batch=8, selection="l2sm", gamma=float("inf")).predict(shifted[:20])
    assert_same_answers(stream.predict(shifted[:20]), expected)
    assert stream.describe().updates == 2
    stream.reset()
    assert stream.describe().updates == 0
    assert_same_answers(stream.predict(shifted[:20]), expected)

    stream.configure(method="frozen")
    assert not any(answer.adapted for answer in stream.predict(shifted[:40]))


def test_deleting_erases_the_stream_and_its_predictions(client, http, shifted, name):
    stream = client.stream(name)
    first, *_ = stream.predict(shifted[:40])
    stream.delete()
    assert http.get("/v1/predictions", params={"id": first.id}).json()["predictions"] == []
    assert metric(http, "acclimate_stream_images", stream=name) is None
    assert not stream.predict(shifted[0])[0].adapted
    assert stream.describe().images == 1


def test_streams_are_listed_in_pages(client, http, shifted):
    client.predict(shifted[0])
    for name in ("page-c", "page-a", "page-b"):
        client.stream(name).configure()
    names, query = [], {"limit": 2}
    while query.get("after", "") is not None:
        page = http.get("/v1/streams", params=query).json()
        names += [stream["name"] for stream in page["streams"]]
        query["after"] = page["next"]
    assert names == sorted(set(names))
    assert {"page-a", "page-b", "page-c"} <= set(names) and "" not in names


def test_a_name_stays_text_in_paths_queries_and_metrics(client, http, shifted):
    name = 'Zürich "cam" #7?; 100% \\ \'--'
    client.stream(name).predict(shifted[0])
    assert client.stream(name).describe().name == name
    assert [p["stream"] for p in http.get("/v1/predictions", params={"stream": name}).json()["predictions"]] == [name]
    assert metric(http, "acclimate_stream_images", stream=name) == 1


def test_operations_apply_in_order_of_arrival_even_if_the_caller_leaves(bundle_path, shifted):
    slow = io.BytesIO()
    Image.new("RGB", (3000, 3000)).save(slow, "PNG")
    key, quick = StreamKey("local", "ordered"), shifted[0].read_bytes()

    async def scenario():
        async with host_for(bundle_path) as host:

            def send(data, ref):
                return host.run(Predict(key, PredictRequest([Upload(data, ref)])))

            first = send(slow.getvalue(), "slow")
            reset = host.run(Reset(key, by_operator=True))
            second = send(quick, "quick")
            await asyncio.sleep(0)
            first.cancel()
            await second
            found, _ = await host.run(ListPredictions(OwnerScope(), 0, 10, Wanted(stream="ordered")))
            return [prediction.ref for prediction in found], (await reset).images

    assert asyncio.run(scenario()) == (["slow", "quick"], 1)


@pytest.mark.parametrize("stream", [UNNAMED, "new", "known"])
def test_a_refused_request_leaves_memory_without_a_collection(bundle_path, shifted, stream):
    async def scenario():
        async with host_for(bundle_path, threads=1) as host:

            async def send(name, data):
                request = PredictRequest([Upload(data)])
                with suppress(AcclimateError):
                    await host.run(Predict(StreamKey("local", name), request))
                return weakref.ref(request)

            await send("known", good := shifted[0].read_bytes())
            refused = [await send(stream, b"no image") for _ in range(20)]
            await send("known", good)
            return sum(request() is not None for request in refused)

    gc.disable()
    try:
        assert asyncio.run(scenario()) == 0
    finally:
        gc.enable()


def test_a_busy_stream_s_counts_are_exact_and_its_signs_close_behind(client, http, name, bundle, shifted, features):
    stream, local = client.stream(name), Stream(bundle, StreamSettings())
    stream.predict(shifted[:300])
    local.predict(features[:300])
    entropies, lags = [local.stats().entropy], []
    for i in range(300, 340):
        http.post(f"/v1/streams/{name}/predict", content=shifted[i].read_bytes()).raise_for_status()
        local.predict(features[i : i + 1])
        entropies.append(local.stats().entropy)
        report = stream.describe()
        assert (report.images, report.updates) == (i + 1, (i + 1) // 32)
        lags.append(np.abs(np.array(entropies[::-1]) - report.entropy).argmin())
    assert 0 < max(lags) <= 15


def test_an_expected_mix_is_kept_used_and_checked_before_a_stream_is_made(client, model, shifted, name):
    stream, mix = client.stream(name), {"one": 0.4}
    with pytest.raises(AcclimateError, match="Did you mean 'one'"):
        stream.configure(expected_mix={"onne": 0.4})
    with pytest.raises(AcclimateError, match="no stream"):
        stream.describe()
    assert stream.configure(expected_mix={"one": "40%"}).expected_mix == mix
    answers = stream.predict(shifted[:96])
    assert_same_answers(answers, model.stream(expected_mix=mix).predict(shifted[:96]))
    assert np.abs(table(answers) - table(model.stream().predict(shifted[:96]))).max() > 0.01
    assert stream.configure(expected_mix=None).expected_mix is None
