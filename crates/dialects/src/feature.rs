checkrein_core::keywords! {
    /// Something that a request can ask for whose cost does not follow from the request.
    Feature {
        WebSearch = "web_search",
        FileSearch = "file_search",
        WebFetch = "web_fetch",
        ToolSearch = "tool_search",
        Mcp = "mcp",
        Files = "files",
        ImageSize = "image_size",
        StoredHistory = "stored_history",
        Compaction = "compaction",
        ExtraWork = "extra_work",
        CodeExecution = "code_execution",
        ImageGeneration = "image_generation",
        Advisor = "advisor",
        HostedTools = "hosted_tools",
        Audio = "audio",
        Fallbacks = "fallbacks",
    }
}

impl Feature {
    /// A tool that the provider runs, by its `type`. Many types end in a date.
    pub(crate) fn of_hosted_tool(kind: &str) -> Self {
        let aliases = [("code_interpreter", Self::CodeExecution), ("shell", Self::CodeExecution)];
        let named = Self::ALL.iter().map(|feature| (feature.as_str(), *feature)).chain(aliases);
        named
            .into_iter()
            .find(|(name, _)| kind.starts_with(name))
            .map_or(Self::HostedTools, |(_, found)| found)
    }

    /// Whether all of its cost shows as tokens at the model's own rates.
    pub(crate) fn costs_only_tokens(self) -> bool {
        use Feature::{Compaction, ExtraWork, Files, ImageSize, Mcp, StoredHistory, ToolSearch, WebFetch};
        matches!(
            self,
            WebFetch | ToolSearch | Mcp | Files | ImageSize | StoredHistory | Compaction | ExtraWork
        )
    }
}
