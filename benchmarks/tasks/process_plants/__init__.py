"""Seeded closed-loop logs of known plants, and the score of any controller on those plants.

    case = generate_case("tuning", 3)
    log = simulate_case(case, case.old_controller.create_controller).select_run(0)
    score = score_controller(case, case.old_controller.create_controller)

Only `reference_controllers` imports headstart. Row `t` holds the outputs measured at `t` and the action
computed from them, which is held until `t + 1`. Times are in seconds and actions in percent.
"""
