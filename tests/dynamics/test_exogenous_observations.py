import numpy as np

import headstart as hs
from support.toys import LagPlant


def test_setpoint_neither_responds_to_actions_nor_affects_the_plant():
    log = LagPlant().create_log(lambda level, setpoint, load: setpoint + np.sin(level))
    ensemble = hs.fit_ensemble(log, model_updates=200)
    prediction = ensemble.predict(np.float32([[50, 40], [50, 60]]), [[55], [55]])
    np.testing.assert_allclose(prediction.next_obs[..., 1], [[40, 60]] * 3, rtol=1e-5)
    np.testing.assert_array_equal(prediction.next_obs[:, 0, 0], prediction.next_obs[:, 1, 0])
