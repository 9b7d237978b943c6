"""Tiny fastText classifiers, with what `fasttext predict-prob` printed for `TEXTS`.

`python -m tests.fasttext_samples` rewrites the archive, and needs the `fasttext` program.
"""

import random
import struct
import subprocess
import tempfile
import zipfile
from pathlib import Path

ARCHIVE = Path(__file__).parent / "saved" / "fasttext-classifiers.zip"
TOPICS = {
    "food": "boil rice bake bread crème brûlée soup",
    "pets": "cat dog purrs barks кошка собака leash",
    "books": "read novel 图书馆 读书 shelf chapter",
    "sport": "goal team wins match 😀 referee",
    "météo": "rain snow wind cloud storm",
}
TEXTS = [
    "boil the rice",
    "the cat purrs and the dog barks",
    "Кошка кошки 图书 图书馆 crème brûlées 😀😀",
    "",
    "unheard-of xyzzy q",
    " rain\tsnow\rwind\vcloud\fstorm\0goal  rain\u00a0snow\x1fwind ",
    "__label__food read __label__other a novel #pets shelf",
    "team wins the match " * 30,
]
# The file's name: the text to train on, the options of `supervised`, and those of `quantize`.
MODELS = {
    "softmax.bin": ("topics", "", None),
    "hs.bin": ("topics", "-loss hs -wordNgrams 2 -minn 2 -maxn 4", None),
    "ns.bin": ("topics", "-loss ns -neg 2 -minn 1 -maxn 2", None),
    "ova.bin": ("topics", "-loss ova -wordNgrams 4", None),
    "prefix.bin": ("hashtags", "-label # -wordNgrams 2", None),
    "version-11.bin": ("topics", "-wordNgrams 2 -minn 2 -maxn 4", None),
    "plain.ftz": ("topics", "-wordNgrams 2", ""),
    "cutoff.ftz": ("topics", "-loss hs -minn 2 -maxn 4", "-cutoff 270 -qnorm -dsub 3"),
    "wide.ftz": ("topics", "-loss ova -wordNgrams 3", "-cutoff 260 -dsub 8"),
    "qout.ftz": ("numbered", "-loss hs -wordNgrams 2", "-qout -qnorm -dsub 1"),
}


def read_sample(name):
    with zipfile.ZipFile(ARCHIVE) as archive:
        return archive.read(name)


def read_predictions(name):
    """For each text, each label's probability, most probable first. With "hs", those near 0 are omitted."""
    lines = map(str.split, read_sample(f"{name}.txt").decode().splitlines())
    return [
        {
            label.removeprefix("__label__"): float(value)
            for label, value in zip(fields[::2], fields[1::2], strict=True)
        }
        for fields in lines
    ]


def write_training_files(directory):
    rng = random.Random(0)
    topics = [topic for topic, count in zip(TOPICS, [160, 80, 40, 20, 20], strict=True) for _ in range(count)]
    rng.shuffle(topics)
    lines = [(topic, " ".join(rng.choices([*TOPICS[topic].split(), "the", "a"], k=4))) for topic in topics]
    templates = {"topics": "__label__{topic}", "hashtags": "#{topic}", "numbered": "__label__{number}"}
    for name, template in templates.items():
        labeled = (
            f"{template.format(topic=topic, number=index % 256)} {text}\n"
            for index, (topic, text) in enumerate(lines)
        )
        (directory / name).write_text("".join(labeled), "utf-8")
    (directory / "texts").write_text("".join(f"{text}\n" for text in TEXTS), "utf-8")


def write_archive(directory):
    def run_fasttext(arguments):
        return subprocess.check_output(["fasttext", *arguments.split()], cwd=directory)

    write_training_files(directory)
    with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, (text, options, quantize_options) in MODELS.items():
            path = directory / name
            common = f"-input {text} -output {path.stem} -thread 1 -verbose 0"
            run_fasttext(f"supervised {common} -dim 5 -bucket 307 -epoch 20 -lr 0.3 {options}")
            if quantize_options is not None:
                run_fasttext(f"quantize {common} {quantize_options}")
            if name == "version-11.bin":
                path.write_bytes(path.read_bytes().replace(struct.pack("<i", 12), struct.pack("<i", 11), 1))
            archive.write(path, name)
            archive.writestr(f"{name}.txt", run_fasttext(f"predict-prob {name} texts -1"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write_archive(Path(temporary))
