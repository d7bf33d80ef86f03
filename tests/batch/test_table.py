"""The settings table: its columns, escaping, and tables from earlier releases."""

import os

import pytest

import napari_lbclahe as lb
from napari_lbclahe._utils.reports import escape_cell


def test_table_and_predict_report_preprocessing_steps(
    directories, shaded_planes, run_command, read_table
):
    input_dir, output_dir = directories
    lb.write(input_dir / "series.tif", shaded_planes, axes="TYX")
    options = [input_dir / "series.tif", "--flatten", 0.5, "--hold-noise", "--even-series"]
    for _ in range(2):  # The second time, the row comes from the output's embedded metadata.
        run_command("enhance", *options, "-o", output_dir)
        (row,) = read_table(output_dir)
        assert (row["flatten"], row["hold_noise"], row["even_series"]) == ("0.5", "True", "True")
        assert row["methods"] == lb.read(output_dir / "series.tif").settings.describe()
    assert run_command("predict", *options).stdout.split()[-3:] == ["0.5", "yes", "yes"]


@pytest.mark.parametrize(
    ("options", "expected"), [([], "general"), (["--content-type", "radiograph"], "radiograph")]
)
def test_table_and_predict_report_content_type(
    directories, shaded_planes, run_command, read_table, options, expected
):
    input_dir, output_dir = directories
    run_command("enhance", input_dir / "0.tif", "-o", output_dir, *options)
    (row,) = read_table(output_dir)
    assert row["content_type"] == expected
    header, line = run_command("predict", input_dir / "0.tif", *options).stdout.splitlines()
    assert line[header.index("content type") :].startswith(expected)


def test_table_from_release_0_1_is_extended(directories, shaded_planes, run_command, read_table):
    input_dir, output_dir = directories
    lb.write(output_dir / "old.tif", shaded_planes[0])
    (output_dir / "settings.csv").write_text(
        "input,output,status,image,axes,channel,channel_name,clip_limit,tiles,window_low,"
        "window_high,model,model_hash,error\nold.tif,old.tif,enhanced,0,YX,0,,0.01,8x8,0,9,m,h,\n",
        encoding="utf-8-sig",
    )
    run_command("enhance", input_dir / "0.tif", "-o", output_dir)
    new_row, old_row = read_table(output_dir)
    assert (old_row["output"], old_row["tiles"], old_row["flatten"]) == ("old.tif", "8x8", "")
    assert new_row["flatten"]


@pytest.mark.skipif(os.name != "posix", reason="needs arbitrary file names")
def test_special_file_names_are_escaped(directories, sample_image, run_command, read_table):
    input_dir, output_dir = directories
    names = ["=1+1.tif", "<b>.tif", "[red]x.tif", '@a,"b".tif', "-2+3.tif", "\x1b[2J\n.tif"]
    for name in names:
        lb.write(input_dir / name, sample_image)
    for _ in range(2):
        run_command("enhance", input_dir, "-o", output_dir)
        expected = [f"'{name}" if name[0] in "=@-" else name for name in names]
        assert sorted(row["input"] for row in read_table(output_dir)) == sorted(expected)
    printed = run_command("predict", input_dir).stdout
    assert all(name in printed for name in names[:-1]) and "\\x1b[2J\\n.tif" in printed


def test_escape_cell_keeps_numbers():
    assert [escape_cell(cell) for cell in (-3.5, "-1024.0", " =A1")] == [-3.5, "-1024.0", "' =A1"]
