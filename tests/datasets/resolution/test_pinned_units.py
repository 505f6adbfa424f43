"""A pinned unit stays valid as long as the coordinates are read in the same unit."""

import numpy as np
from helpers.synthetic_data import (
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    write_las_file,
    write_ply_file,
)


def test_pin_stays_valid_when_model_file_declares_ground_truth_unit(cli):
    points = make_grid_points() + np.array([700_000, 6_600_000, 0])
    truth = make_stripe_labels(make_grid_points())
    prediction = add_label_noise(truth, 0.2).astype("u1")
    write_las_file("truth.las", points, truth, crs=2154)
    write_ply_file("net.ply", points, pred=prediction)
    cli("explain truth.las net.ply --pin pinned.toml")
    write_ply_file(
        "net.ply", points, writer_options={"comments": ["crs EPSG:2154"]}, pred=prediction
    )
    assert cli.run_score("pinned.toml").value("accuracy") == (truth == prediction).mean()
