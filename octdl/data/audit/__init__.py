"""Step 3: find copies, shortcuts and flawed scans."""
