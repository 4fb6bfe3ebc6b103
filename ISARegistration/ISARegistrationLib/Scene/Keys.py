"""The attribute names and reference roles that saved scenes contain.

These strings are a file format: changing one breaks users' scenes. The keys of the panel's parameter node
are in `Panel/Parameters.py`.
"""

RESULT_FORMAT_VERSION = "1"

# Attributes of a result's transform node.
RESULT_ATTRIBUTE = "ISARegistration.Result"  # the format version
REPORT_ATTRIBUTE = "ISARegistration.Report"  # the run's report as JSON
SCORES_ATTRIBUTE = "ISARegistration.Scores"  # the latest evaluation's report as JSON
SETTINGS_ATTRIBUTE = "ISARegistration.Settings"  # [name, value] pairs as JSON; absent in 0.4.0
GUIDES_ATTRIBUTE = "ISARegistration.Guides"  # a GuideRecord's numbers as JSON; absent without guides
BATCH_RESULT_ATTRIBUTE = "ISARegistration.BatchResult"  # a hash of the loaded outcome

# Reference roles of a result's transform node. The template and the subject use Slicer's own roles.
VOLUME_ROLE = "ISARegistration.Volume"
INVERSE_ROLE = "ISARegistration.Inverse"
TABLE_ROLE = "ISARegistration.Table"
JACOBIAN_ROLE = "ISARegistration.Jacobian"
DISPLACEMENT_ROLE = "ISARegistration.Displacement"
MISMATCH_ROLE = "ISARegistration.Mismatch"
UNCERTAINTY_ROLE = "ISARegistration.Uncertainty"
MATCHES_ROLE = "ISARegistration.Matches"
MODEL_ROLE = "ISARegistration.Model"
PREVIOUS_ROLE = "ISARegistration.Previous"  # the transform of the result that this one refines
GUIDE_LABELS_ROLE = "ISARegistration.GuideLabels"  # each segmentation or label map that guided it

# A list of guide points that this module created references the template and the subject of its pair.
SIDES = ("template", "subject")
GUIDE_SIDE_ATTRIBUTE = "ISARegistration.GuideSide"  # one of SIDES
GUIDE_VOLUME_ROLES = ("ISARegistration.GuideTemplate", "ISARegistration.GuideSubject")
PROPOSAL_DESCRIPTION_PREFIX = "Proposed at "  # of a control point, followed by its position

# A feature map references its source volume in a role with one of these prefixes.
FEATURE_ROLE_PREFIXES = ("ISATemplate.", "ISASubject.")

# Attributes of other nodes.
OUTPUT_ATTRIBUTE = "ISARegistration.Output"  # any node that this module created
MAP_ATTRIBUTE = "ISARegistration.Map"  # a volume of measurements, which input selectors omit
MAPPED_POINTS_ATTRIBUTE = "ISARegistration.MappedPoints"  # a map: samples of the transform that it describes
MODEL_ATTRIBUTE = "ISARegistration.Model"  # a text node: the encoding of its .npz file
LINEAR_INTERPOLATION_ATTRIBUTE = "ISARegistration.LinearInterpolation"  # a transform or a sequence
INTERPOLATION_ATTRIBUTE = "ISARegistration.Interpolation"  # a carried volume: "nearest" or "linear"
USER_LAYOUT_ATTRIBUTE = "ISARegistration.UsersLayout"  # the layout node: the layout to restore
RESTRICTED_VIEWS_ATTRIBUTE = "ISARegistration.RestrictedViews"  # a display node: its view IDs are temporary

# A result's subject hierarchy folder has this attribute or, in 0.4.0, a name with this suffix.
RESULT_FOLDER_ATTRIBUTE = "ISARegistration.ResultFolder"
RESULT_FOLDER_SUFFIX = " details"
