import pytest
import torch

import kettle
from kettle.capture import measuring, ranking
from kettle.record.profile import Peaks
from tests.capture.decoder import Config, Decoder

PEAKS = Peaks(bandwidth_gb_s=1e3, tflops=dict.fromkeys(("fp32", "bf16", "fp16"), 1), launch_us=1)


@pytest.fixture(scope="module", autouse=True)
def _whatever_the_load():
    """No part is too small for a problem or nearly all of another, however long it takes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "stored_peaks", lambda _: PEAKS)
        patch.setattr(ranking, "_LEAST_SHARE", 0)
        patch.setattr(ranking, "_NEARLY_ALL", 2)
        patch.setattr(measuring, "_ENOUGH_S", 0)
        # On a busy machine, several threads take milliseconds over each small operator.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        yield
        torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    """The model, its capture and the folder."""
    torch.manual_seed(0)
    model, folder = Decoder(Config()).eval(), tmp_path_factory.mktemp("decoder")
    prompt = torch.randn(2, 9, 32)
    return model, kettle.capture_model(model, lambda: model.generate(prompt, 5), folder), folder
