"""The help text of the command."""

import subprocess
import sys

import pytest

from napari_lbclahe._cli.options import CT_PRESETS
from napari_lbclahe._estimation.window import WINDOW_NAMES
from napari_lbclahe._settings.content_types import CONTENT_POLICIES


@pytest.mark.parametrize(
    "command", ["", "demo", "enhance", "predict", "train", "evaluate", "reproduce"]
)
def test_short_help_option_prints_usage(run_command, command):
    assert "Usage" in run_command(*command.split(), "-h").stdout


def test_help_lists_every_ct_preset():
    assert set(CT_PRESETS.split(", ")) == set(WINDOW_NAMES) - {"auto", "full", "file"}


def test_help_lists_every_content_type(run_command):
    text = run_command("enhance", "-h").stdout
    assert all(name in text for name in CONTENT_POLICIES)


def test_command_module_does_not_import_numpy():
    code = "import sys, napari_lbclahe._cli; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
