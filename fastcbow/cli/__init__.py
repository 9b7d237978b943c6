"""The command line. Each command imports what it needs, so that a query starts quickly."""

from fastcbow.cli import classifying, queries
from fastcbow.cli.commands import main
from fastcbow.cli.training import train

__all__ = ["main", "train"]

for command in train, queries.similar, queries.predict, queries.recommend, queries.embed:
    main.add_command(command)
for command in classifying.train_classifier, classifying.classify, classifying.evaluate_classifier:
    main.add_command(command)
