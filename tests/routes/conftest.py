import pytest

pytest.register_assert_rewrite("support", "rig")
pytest_plugins = ["rig.fixtures", "rig.kafka_link"]
