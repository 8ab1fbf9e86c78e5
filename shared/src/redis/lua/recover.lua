-- Returns jobs whose lease has expired to their queues, as every claim also does.
--
-- Returns: how many, at most one batch.
return recover_expired(200)
