"""The metadata that real LSL senders declare, as LSL headers."""

from xml.sax.saxutils import escape

from pilotd.drivers.stream_xml import parse_stream


def format_header(name, type, rate, channels, channel_format="float32", extra="", label_tag="label"):
    """Return a header. `channels` is a count, or a list of "label|unit|type". `extra` is more XML for `<desc>`."""
    fields = [] if isinstance(channels, int) else [[*escape(text).split("|"), "", ""] for text in channels]
    elements = "".join(
        f"<channel><{label_tag}>{label}</{label_tag}><unit>{unit}</unit><type>{channel_type}</type></channel>"
        for label, unit, channel_type, *_ in fields
    )
    return (
        f"<info><name>{name}</name><type>{type}</type><channel_count>{len(fields) or channels}</channel_count>"
        f"<nominal_srate>{rate}</nominal_srate><channel_format>{channel_format}</channel_format>"
        f"<desc><channels>{elements}</channels>{extra}</desc></info>"
    )


def create_sent_stream(*arguments, **options):
    """Return the stream of `format_header`, as the LSL driver and the XDF reader deliver it."""
    return parse_stream(format_header(*arguments, **options))


def create_relay_stream(model):
    extra = f"<acquisition><manufacturer>Pupil Labs</manufacturer><model>{model}</model></acquisition>"
    return create_sent_stream("pupil_labs_Gaze", "Gaze", 0, ["x|pixels", "y|pixels"], "double64", extra)


_NORM_POS = [
    "confidence|normalized|Confidence",
    "norm_pos_x|normalized|ScreenX",
    "norm_pos_y|normalized|ScreenY",
]
_DIAMETERS = [f"diameter{eye}_{rest}|Diameter" for rest in ("2d|pixels", "3d|mm") for eye in "01"]
_NEON_EYE = [
    "PupilDiameter|mm",
    *(f"{part}{axis}" for part in ("EyeballCenter", "OpticalAxis") for axis in "XYZ"),
]
_FPOG = [
    "FPOGX|percent|gaze",
    "FPOGY|percent|gaze",
    "FPOGS|seconds|gaze",
    "FPOGD",
    "FPOGID",
    "FPOGV|boolean|gaze",
]
_BPOG = ["BPOGX|percent|gaze", "BPOGY|percent|gaze", "BPOGV", "LPOGX", "LPOGY", "LPD|pixels", "RPD|pixels"]
_EYELINK = ["leftEyeX", "leftEyeY", "rightEyeX", "rightEyeY", "leftPupilArea", "rightPupilArea"]
_EYELINK += ["pixelsPerDegreeX", "pixelsPerDegreeY", "eyelink_timestamp", "LSL_timestamp"]
_TOBII_EYE = ("x|screencoords|ScreenX", "y|screencoords|ScreenY", "pupil||pupilsize")
_TITTA = [f"{axis}.position_on_display_area.gaze_point.left_eye|normalized" for axis in "xy"]
_SHIMMER_GSR = [
    "GSR_Skin_Resistance|kOhms",
    "GSR_Skin_Conductance|uS",
    "GSR_Range",
    "PPG_A13|mV",
    "PPGtoHR",
    "PPG_IBI",
]
_SHIMMER_LEADS = [f"ECG_{lead}_24BIT|mV" for lead in ("LL-RA", "LA-RA", "LL-LA", "Vx-RL")]
_ZEPHYR_SUMMARY = [f"heart_rate{suffix}" for suffix in ("", "_confidence", "_variability", "_unreliable")]
_ZEPHYR_SUMMARY += ["ecg_amplitude", "ecg_noise", "breathing_wave_amplitude", "respiration_rate"]
_STICKS = [f"{side}{axis}|normalized_signed|Position{axis}" for side in ("Left", "Right") for axis in "XY"]

SENDERS = {
    "neon": create_sent_stream("Phone_Neon Gaze", "Gaze", 200, ["x", "y", *_NEON_EYE, *_NEON_EYE]),
    "relay_neon": create_relay_stream("Neon"),
    "relay_invisible": create_relay_stream("Pupil Invisible"),
    "pupil_gaze": create_sent_stream("pupil_capture", "Gaze", 0, _NORM_POS + _DIAMETERS, "double64"),
    "pupillometry": create_sent_stream("pupil_capture_pupillometry_only", "Gaze", 0, _NORM_POS + _DIAMETERS),
    "pupil_fixations": create_sent_stream(
        "pupil_capture_fixations",
        "Fixations",
        0,
        ["fixation id", *_NORM_POS, "dispersion", "duration", "method"],
    ),
    "tobii_pro": create_sent_stream(
        "Tobii", "Eyetracker", 120, [f"{side}_{rest}" for side in ("left", "right") for rest in _TOBII_EYE]
    ),
    "titta": create_sent_stream("Tobii_gaze", "Gaze", 120, [*_TITTA, "valid.gaze_point.left_eye"]),
    "titta_positioning": create_sent_stream(
        "Tobii_positioning", "Positioning", 0, [f"{axis}.user_position.left_eye|normalized" for axis in "xyz"]
    ),
    "stream_engine": create_sent_stream("4C_gaze", "gaze", 0, ["x|normalized|screen", "y|normalized|screen"]),
    "gazepoint": create_sent_stream("GazepointEyeTracker", "gaze", 60, _FPOG),
    "gazepoint_best": create_sent_stream("GazepointEyeTracker", "gaze", 150, _FPOG + _BPOG),
    "eyelink": create_sent_stream("EyeLink", "Gaze", 500, [f"{label}||eyetracking" for label in _EYELINK]),
    "polar_ecg": create_sent_stream("Polar H10 7B3A", "ECG", 130, ["ECG|microvolts|ECG"], label_tag="name"),
    "polar_hr": create_sent_stream("HR Polar H10 7B3A", "Markers", 0, 1, "int32"),
    "polar_rr": create_sent_stream("RR Polar H10 7B3A", "Markers", 0, 1, "int32"),
    "opensignals": create_sent_stream(
        "OpenSignals",
        "00:07:80:0F:31:5C",
        1000,
        ["nSeq", "ECGBIT0|mV", "EDABITREV1|µS", "RESPBIT2|%", "RAW3"],
    ),
    "shimmer_gsr": create_sent_stream("Shimmer_5E2A", "", 51.2, _SHIMMER_GSR),
    "shimmer_exg": create_sent_stream("Shimmer_5E2A", "", 512, ["ECG_EMG_Status1", *_SHIMMER_LEADS]),
    "cogpilot": create_sent_stream(
        "lslshimmereda", "", 128, ["eda_hand_l_kOhms", "ecg_projection_ll_ra_mV", "respiration_trace_mV"]
    ),
    "emotibit_eda": create_sent_stream("EDA", "EDA", 15, 1),
    "emotibit_hr": create_sent_stream("HR", "HeartRate", 0, 1),
    "emotibit_ppg": create_sent_stream("PPG_GRN", "PPGGreen", 25, 1),
    "emotibit_scr": create_sent_stream("SCR_AMP", "SCRAmplitude", 0, 1),
    "e4_gsr": create_sent_stream("gsr", "GSR", 4, 1),
    "e4_bvp": create_sent_stream("bvp", "BVP", 64, 1),
    "e4_ibi": create_sent_stream("ibi", "Ibi", 2, 1),
    "zephyr_ecg": create_sent_stream("ZephyrECG", "ECG", 250, ["ECG1|millivolts|ECG"]),
    "zephyr_resp": create_sent_stream("ZephyrResp", "Respiration", 17.86, ["Respiration||EXG"]),
    "zephyr_rtor": create_sent_stream("ZephyrRtoR", "Misc", 17.86, ["RtoR|milliseconds"]),
    "zephyr_summary": create_sent_stream("ZephyrSummary", "Misc", 1, _ZEPHYR_SUMMARY),
    "openbci": create_sent_stream("obci_eeg1", "EEG", 250, 8),
    "muse": create_sent_stream("Muse", "EEG", 256, ["TP9|microvolts|EEG", "AF7|microvolts|EEG"]),
    "liveamp": create_sent_stream(
        "LiveAmpSN-054206", "EEG", 500, ["Cz|microvolts|EEG", "ECG|microvolts|AUX", "GSR|microvolts|AUX"]
    ),
    "gamepad": create_sent_stream("Gamepad", "", 60, [*_STICKS, "L2||Depth", "R2||Depth"], "double64"),
    "gamepad_events": create_sent_stream("Gamepad Events", "", 0, ["ButtonID", "State"], "int8"),
    "controller_axes": create_sent_stream("T.16000MAxes", "Position", 60, ["X", "Y", "Z", "RX"]),
    "controller_buttons": create_sent_stream("T.16000MButtons", "Markers", 0, 1, "string"),
    "xplane": create_sent_stream(
        "XPlaneData",
        "FlightData",
        20,
        [
            "sim/joystick/yoke_roll_ratio",
            "sim/flightmodel/position/elevation",
            "sim/flightmodel/position/alpha",
        ],
    ),
}
