"""RGB-NIR low-light fusion, after DarkVisionNet (Jin et al., AAAI 2022)."""
