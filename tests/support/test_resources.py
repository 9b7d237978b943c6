"""The CPU count."""

from fastcbow._support import resources


def test_the_cpu_count_follows_joblibs_limit(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert resources.get_cpu_count() == 1


def test_a_similarity_query_does_not_import_joblib(python):
    script = "import sys, fastcbow; fastcbow.Vectors(['a', 'b'], [[1], [2]]).most_similar('a')"
    assert python("-c", script + "; print('joblib' in sys.modules)") == "False\n"
