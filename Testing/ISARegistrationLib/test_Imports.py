import subprocess
import sys

from desktop import MODULE


def test_the_slicer_side_does_not_import_torch():
    modules = ", ".join(
        f"ISARegistrationLib.{name}" for name in ("Logic", "Display.ProbeView", "Panel.Parameters")
    )
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=MODULE, check=True)
