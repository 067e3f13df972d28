"""What every layer stands on: clock, scheduler, durable writes, limits and errors."""
