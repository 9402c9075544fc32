"""JSON Schemas for tools and sub-agents, converted reversibly for each model provider."""
