"""One public function per command, and the recipe that they follow."""
