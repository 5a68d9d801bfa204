from tpuctl.cli.app import main

raise SystemExit(main())
