"""The `acclimate` command. Each command imports what it needs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ..models.errors import FULL, SERVE, AcclimateError, needs
from ..models.schemas.options import Options
from ..models.schemas.reports import MAX_REVIEW, Labelling, ReviewRequest
from ..models.version import VERSION

app = typer.Typer(
    help="Train an image classifier on a few sites, and serve it so that it adapts to new ones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="The folder that `train` wrote.")]
Data = Annotated[
    Path,
    Argument(
        help="A folder laid out domain/class/image or class/image, a CSV file with the columns path, label and "
        "domain, a zip or tar file of either, a parquet set, rotated-mnist or colored-mnist."
    ),
]
SkipUnreadable = Annotated[bool, Option("--skip-unreadable", help="Go on without images that cannot be read.")]
Classes = Annotated[
    str | None, Option(metavar="A,B,...|FILE.txt", help="Their order. Default: the model's, or sorted.")
]
PathColumn = Annotated[
    list[str] | None, Option(metavar="NAME", help="In a manifest. Repeat it for a folder and a file.")
]
LabelColumn = Annotated[
    list[str] | None, Option(metavar="NAME", help="Repeat it for a column of 0 and 1 for each class.")
]
OtherColumn = Annotated[str | None, Option(metavar="NAME", help="In a manifest.")]
ImageRoot = Annotated[Path | None, Option(metavar="FOLDER", help="Where a manifest's paths start. Default: beside it.")]
Mnist = Annotated[Path | None, Option(metavar="FOLDER", help="The MNIST files, for a built-in set. Default: download.")]
ApiKey = Annotated[str | None, Option(envvar="ACCLIMATE_API_KEY", help="Better given as the variable.")]
Url = Annotated[str, Option(help="The server that made the predictions.")]
Purpose = Annotated[str | None, Option(metavar="teach|measure", help="What the labels are for. Default: a blend.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[str, Option(envvar="ACCLIMATE_DEVICE", help="auto, cpu or cuda.")]
Precision = Annotated[str, Option(envvar="ACCLIMATE_PRECISION", help="auto, fp32, int8 (CPU) or fp16 (CUDA).")]


def _given(context: typer.Context, settings: type[Options]) -> dict[str, Any]:
    """Those of the settings that were given. Defaults have one home, in the settings classes."""
    own = {name: value for name, value in context.params.items() if name in settings.model_fields}
    return {name: value for name, value in own.items() if value not in (None, (), []) and value is not False}


def _print_version(asked: bool) -> None:
    if asked:
        print("acclimate", VERSION)
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
@needs("The demo", FULL)
def demo(
    out: Annotated[Path, Option(help="Where the digits and the bundle are kept.")] = Path("acclimate-demo"),
    live: Annotated[bool, Option("--live", help="Keep serving, under traffic that shifts.")] = False,
    port: Annotated[int, Option(help="For --live. 0 takes a free one.")] = 8000,
) -> None:
    """Train on rotated digits, serve the model, and watch it adapt to a new rotation."""
    from .demo import run_demo

    run_demo(out, live, port)


@app.command()
@needs("Training", FULL)
def train(
    context: typer.Context,
    data: Data,
    out: Annotated[Path, Option(metavar="BUNDLE", help="The folder to write.")],
    preset: Annotated[
        str | None,
        Option(help="drm (default): a head for each domain. erm: one head. map: adapters. drm-map: both."),
    ] = None,
    objective: Annotated[
        str | None,
        Option(help="erm, coral, mmd, groupdro, vrex, irm, ib-erm, ib-irm or cdann. Default: by preset."),
    ] = None,
    holdout: Annotated[list[str] | None, Option(metavar="DOMAIN", help="Only report on this domain.")] = None,
    backbone: Annotated[
        str | None, Option(help="conv4, a timm model, or owner/model from transformers. Default: resnet18.a1_in1k.")
    ] = None,
    weights: Annotated[Path | None, Option(metavar="FILE", help="Start from these, with no download.")] = None,
    freeze_encoder: Annotated[bool, Option("--freeze-encoder", help="Fit only the heads: far quicker.")] = False,
    keep_head: Annotated[bool, Option("--keep-head", help="Serve the classifier in --weights unchanged.")] = False,
    classes: Classes = None,
    mean: Annotated[str | None, Option(metavar="R,G,B", help="Default: the backbone's own.")] = None,
    std: Annotated[str | None, Option(metavar="R,G,B", help="Default: the backbone's own.")] = None,
    resize: Annotated[str | None, Option(help="stretch (default): the whole image. crop: its middle.")] = None,
    image_size: Annotated[str | None, Option(metavar="N|HxW", help="Default: the backbone's own.")] = None,
    steps: Annotated[int | None, Option(help="Training steps. Default: 1000.")] = None,
    batch_size: Annotated[int | None, Option(help="Images in a step, over all domains. Default: 48.")] = None,
    learning_rate: Annotated[float | None, Option(help="Adam's peak rate. Default: by the weights.")] = None,
    augment: Annotated[str | None, Option(help="full, crop or none. Default: by backbone.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    device: Annotated[str | None, Option(envvar="ACCLIMATE_DEVICE", help="auto, cpu or cuda.")] = None,
    skip_unreadable: SkipUnreadable = False,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
    domain_column: OtherColumn = None,
    group_column: OtherColumn = None,
    image_root: ImageRoot = None,
    mnist: Mnist = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="These settings and rarer ones. Options overrule it.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was stopped.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing bundle or checkpoint.")] = False,
) -> None:
    """Train on labelled images from one or more domains, and export a bundle."""
    from ..training.settings import TrainingSettings, read_config

    settings = TrainingSettings.parse((read_config(config) if config else {}) | _given(context, TrainingSettings))

    from ..training.progress import FIRST_PROCESS
    from ..training.train import train_bundle
    from .output import print_manifest

    bundle = train_bundle(data, out, settings, overwrite, resume)
    if FIRST_PROCESS:
        print_manifest(bundle.manifest)


@app.command("import")
@needs("import", SERVE)
def import_model(
    context: typer.Context,
    model: Annotated[
        str,
        Argument(
            help="An ONNX file, a timm or torchvision checkpoint, or a folder or hub name of transformers or timm."
        ),
    ],
    out: Annotated[Path, Option(metavar="BUNDLE", help="The folder to write.")],
    classes: Classes = None,
    reference: Annotated[
        Path | None, Option(metavar="FOLDER", help="Images like those that it was trained on, with or without labels.")
    ] = None,
    backbone: Annotated[
        str | None, Option(help="Of a checkpoint: a timm model, or torchvision/NAME. Default: told from the weights.")
    ] = None,
    image_size: Annotated[str | None, Option(metavar="N|HxW", help="Default: the model's own.")] = None,
    mean: Annotated[str | None, Option(metavar="R,G,B", help="Default: the model's own, or ImageNet's.")] = None,
    std: Annotated[str | None, Option(metavar="R,G,B", help="Default: the model's own, or ImageNet's.")] = None,
    resize: Annotated[str | None, Option(help="stretch or crop. Default: the model's own, or stretch.")] = None,
    crop_fraction: Annotated[float | None, Option(help="With --resize crop. Default: 0.875, or 224 of 256.")] = None,
    interpolation: Annotated[
        str | None, Option(help="bilinear or bicubic. Default: the model's own, or bilinear.")
    ] = None,
    white_level: Annotated[float | None, Option(help="Of images with over 8 bits, such as 4095.")] = None,
    skip_unreadable: SkipUnreadable = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing bundle.")] = False,
) -> None:
    """Make a bundle of a classifier that you already have. Its frozen answers stay its own."""
    from ..training.importing.bundling import import_bundle
    from ..training.settings import ModelSettings
    from .output import print_manifest

    settings = ModelSettings.parse(_given(context, ModelSettings))
    print_manifest(import_bundle(model, out, reference, settings, overwrite).manifest)


@app.command()
@needs("evaluate", FULL)
def evaluate(
    context: typer.Context,
    bundle: BundlePath,
    data: Data,
    domain: Annotated[list[str] | None, Option(help="Default: every domain in the data.")] = None,
    method: Annotated[
        list[str] | None,
        Option(help="frozen, refit, retrain-heads, retrain-all, t3a or tent. Default: frozen and refit."),
    ] = None,
    scenario: Annotated[
        list[str] | None,
        Option(
            help="as-is, shuffled, sorted, bursts, long-tail, two-class, rare, mixed, switching or repeated. "
            "Default: as-is and shuffled."
        ),
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="A stream's setting, such as guards=false.")
    ] = None,
    labels: Annotated[
        int | None,
        Option(
            min=0,
            max=MAX_REVIEW,
            help="Label this many of each stream's first half, as review would, and measure the second half.",
        ),
    ] = None,
    purpose: Purpose = None,
    seed: Annotated[int, Option(min=0, help="Of the images' order.")] = 0,
    device: Device = "auto",
    precision: Precision = "auto",
    skip_unreadable: SkipUnreadable = False,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
    domain_column: OtherColumn = None,
    image_root: ImageRoot = None,
    mnist: Mnist = None,
    as_json: AsJson = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with charts.")] = None,
) -> None:
    """Replay labelled images through streams, to see what adapting would do."""
    with needs("evaluate", SERVE):
        from ..models.classifier.bundle import Bundle
    from ..models.schemas.stream_settings import StreamSettings
    from ..training.data.listing import laid_out, list_images
    from ..training.data.manifests import Columns
    from ..training.data.mnist import COLOUR_AGREEMENT
    from ..training.evaluation.replay import evaluate
    from ..training.evaluation.report import check_report_path, findings, results_table, write_report
    from .output import print_table

    if report:
        check_report_path(report)
    chosen = StreamSettings.parse(dict(setting.partition("=")[::2] for setting in settings or []))
    if "method" in chosen.model_fields_set:
        raise AcclimateError("Choose methods with --method.")
    if purpose and labels is None:
        raise AcclimateError("--purpose says what the labels are for. Add --labels N.")
    wanted = ReviewRequest.parse({"purpose": purpose}).purpose
    opened = Bundle.read(bundle)
    runtime = opened.runtime(device, precision)
    agreement = opened.manifest.training.get("colour_agreement", COLOUR_AGREEMENT)
    with laid_out(data) as listed:
        entries = list_images(
            listed, mnist, agreement, Columns.parse(_given(context, Columns)), opened.manifest.classes
        )
        evaluation = evaluate(
            opened,
            runtime,
            entries,
            domain or [],
            method or [],
            scenario or [],
            seed,
            skip_unreadable,
            chosen,
            labels,
            wanted,
        )
    if as_json:
        print(evaluation.model_dump_json())
    else:
        print_table(*results_table(evaluation.results))
        for sentence in findings(evaluation.results):
            print(f"\n{sentence}")
    if report:
        write_report(report, opened.manifest, evaluation)


@app.command()
@needs("inspect", SERVE)
def inspect(bundle: BundlePath, as_json: AsJson = False) -> None:
    """Check a bundle, and show what it holds."""
    from ..models.classifier.bundle import Bundle
    from .output import print_manifest

    manifest = Bundle.read(bundle).manifest
    if as_json:
        print(manifest.model_dump_json(indent=2))
    else:
        print_manifest(manifest)


@app.command(context_settings={"auto_envvar_prefix": "ACCLIMATE"})
@needs("Serving", SERVE)
def serve(
    context: typer.Context,
    bundle: Annotated[Path, Argument(envvar="ACCLIMATE_BUNDLE", help="The folder that `train` wrote.")],
    host: Annotated[str | None, Option(help="Default: 127.0.0.1. Another needs --api-keys or --no-auth.")] = None,
    port: Annotated[int | None, Option(help="Default: 8000. 0 takes a free one.")] = None,
    api_keys: Annotated[Path | None, Option(metavar="FILE.toml", help="Its [clients] and [operators].")] = None,
    no_auth: Annotated[bool, Option("--no-auth", help="Let in anyone who reaches the port.")] = False,
    method: Annotated[str | None, Option(help="How new streams learn. Default: refit.")] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    threads: Annotated[int | None, Option(help="Cores to compute on. Default: all; for each shard, 1.")] = None,
    cuda_speedup: Annotated[
        list[str] | None, Option(help="channels-last, pinned, graphs or jpeg; repeat it for more. Untried on a GPU.")
    ] = None,
    store: Annotated[
        str | None, Option(metavar="URL|none", help="SQLite or PostgreSQL. Default: sqlite:///acclimate.db.")
    ] = None,
    retention_days: Annotated[float | None, Option(help="Of stored predictions. Default: 30.")] = None,
    retention_gb: Annotated[float | None, Option(help="Of stored predictions. Default: 5.")] = None,
    keep_labelled: Annotated[
        float | None, Option(metavar="GB", help="Keep this much of labelled predictions past those limits.")
    ] = None,
    keep_images: Annotated[
        float | None,
        Option(metavar="GB", help="Keep this much of thumbnails, for review. Default: no pixel is stored."),
    ] = None,
    stream_memory: Annotated[float | None, Option(metavar="MB", help="For streams in memory. Default: 512.")] = None,
    request_memory: Annotated[float | None, Option(metavar="MB", help="For requests in flight. Default: 1024.")] = None,
    max_streams: Annotated[int | None, Option(help="Of one owner. Default: 100000.")] = None,
    max_sockets: Annotated[int | None, Option(help="Default: 512.")] = None,
    max_retrain_all: Annotated[int | None, Option(help="The most retrain-all streams. Default: 2.")] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS|local", help="Serve on this Ray cluster. It needs a PostgreSQL --store.")
    ] = None,
    shards: Annotated[int | None, Option(help="With --ray: engines that share the streams. Default: 2.")] = None,
    shard_gpus: Annotated[float | None, Option(help="With --ray: each shard's share of a GPU, up to 1.")] = None,
    ingresses: Annotated[int | None, Option(help="With --ray: replicas that take requests. Default: 2.")] = None,
    log_format: Annotated[str | None, Option(help="text (default) or json.")] = None,
    log_requests: Annotated[bool, Option("--log-requests", help="Log every request.")] = False,
) -> None:
    """Serve a bundle over HTTP. Each option is also a variable, such as ACCLIMATE_PORT."""
    from ..service.server import serve
    from ..service.settings import ServerSettings

    serve(ServerSettings.parse(_given(context, ServerSettings)))


@app.command()
def predict(
    paths: Annotated[
        list[str] | None,
        Argument(metavar="PATH...", help="Images, videos, folders, zip or tar files, or one rtsp:// camera."),
    ] = None,
    listing: Annotated[
        Path | None, Option("--list", metavar="FILE", help="One path on each line; - reads standard input.")
    ] = None,
    fps: Annotated[float | None, Option(help="Frames to take from each second of video. Default: 1.")] = None,
    watch: Annotated[bool, Option("--watch", help="Go on predicting the images that come into the folder.")] = False,
    journal: Annotated[
        Path | None,
        Option(metavar="FILE", help="Where --watch notes what is done. Default: a hidden file in the folder."),
    ] = None,
    bundle: Annotated[Path | None, Option(help="Predict here, with this bundle.")] = None,
    url: Annotated[str | None, Option(help="Predict on this server.")] = None,
    stream: Annotated[str | None, Option(metavar="NAME", help="Adapt, as this stream.")] = None,
    per_folder: Annotated[
        bool, Option("--stream-per-folder", help="Adapt, with each folder in PATH as a stream of its name.")
    ] = False,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    sheet: Annotated[
        Path | None, Option("--csv", metavar="FILE.csv", help="Also write a sheet to fill in and give to `label`.")
    ] = None,
) -> None:
    """Predict images in sorted order, each with its relative path as its ref."""
    from .predict import Predicting, model_or_client, predict_from
    from .sheets import answer_sheet

    with answer_sheet(sheet) as add_row:
        predicting = Predicting(model_or_client(bundle, url, api_key), stream, per_folder, as_json, add_row)
        predict_from(predicting, paths or [], listing, watch, journal, fps)


@app.command()
def review(
    url: Url,
    stream: Annotated[str, Option(metavar="NAME", help="The stream whose predictions are to be labelled.")],
    count: Annotated[int, Option(help="How many.")] = 30,
    purpose: Purpose = None,
    sheet: Annotated[Path | None, Option("--csv", metavar="FILE.csv", help="Write a sheet to fill in.")] = None,
    label_studio: Annotated[
        Path | None, Option(metavar="FILE.json", help="Write Label Studio tasks, and their setup in FILE.xml.")
    ] = None,
    api_key: ApiKey = None,
) -> None:
    """Ask the server which of a stream's images are worth labelling. It never asks for one twice."""
    from ..client import Client
    from .review import review_stream

    with Client(url, api_key=api_key) as client:
        review_stream(client, stream, count, purpose, sheet, label_studio)


@app.command()
def label(
    file: Annotated[
        Path,
        Argument(metavar="FILE", help="A CSV file with the columns label, and id or ref; or Label Studio's export."),
    ],
    url: Url,
    stream: Annotated[str | None, Option(metavar="NAME", help="The stream that the refs belong to.")] = None,
    new_class: Annotated[bool, Option("--new-class", help="Keep labels whose class the bundle lacks.")] = False,
    sample: Annotated[
        str | None, Option(metavar="random|complete", help="How you chose the images, so that they count as evidence.")
    ] = None,
    withdraw: Annotated[bool, Option("--withdraw", help="Take back the labels in this file.")] = False,
    api_key: ApiKey = None,
) -> None:
    """Give earlier predictions their true classes, and show what they prove."""
    from ..client import Client
    from .label import send_labels

    with Client(url, api_key=api_key) as client:
        send_labels(file, client, stream, new_class, Labelling.parse({"sample": sample, "withdraw": withdraw}))


def main() -> None:
    try:
        app(prog_name="acclimate")
    except AcclimateError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.")
