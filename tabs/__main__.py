import sys

from tabs.cli import main

sys.exit(main())
