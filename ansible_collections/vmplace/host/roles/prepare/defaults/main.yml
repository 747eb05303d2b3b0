---
prepare_enforce: true
prepare_reboot: false
prepare_reboot_timeout: 1800
