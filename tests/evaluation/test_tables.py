from refexp.evaluation.tables import build_split_tables

ESTIMATE = {"value": 0.5, "low": 0.4, "high": 0.6, "count": 10}


def test_tables_show_new_modules_and_older_score_files():
    modules = {"listener": ESTIMATE, "composer": ESTIMATE}
    overall = {"given": {"accuracy": ESTIMATE, "modules": modules, "relational_modules": {}}}

    tables = build_split_tables(
        {"overall": overall, "datasets": {"mine": overall}, "generation": {}}
    )

    assert list(tables) == ["accuracy", "modules"]
    assert tables["modules"].columns == ["Listener", "Composer"]
